// The jobs that are chosen to be compared. The browser's tab keeps them, so they outlast searches, links and Back.
const STORAGE_KEY = "chosen-jobs";
const FEWEST = 2;

const form = document.getElementById("compare");
const compareButton = form.querySelector("[type=submit]");
const clearButton = form.querySelector("[type=reset]");
const most = Number(form.dataset.most);

const chosenNames = () => JSON.parse(sessionStorage.getItem(STORAGE_KEY)) ?? [];

function choose(names) {
  sessionStorage.setItem(STORAGE_KEY, JSON.stringify(names));
  showChoice();
}

function showChoice() {
  const names = chosenNames();
  for (const box of document.querySelectorAll("input[name=job]")) {
    box.checked = names.includes(box.value);
    box.disabled = !box.checked && names.length >= most;
  }
  compareButton.disabled = names.length < FEWEST;
  compareButton.textContent = names.length ? `Compare ${names.length}` : "Compare";
  compareButton.title = names.join("\n") || `Choose from ${FEWEST} to ${most} jobs`;
  clearButton.hidden = !names.length;
}

document.addEventListener("change", ({ target }) => {
  if (target.name !== "job") return;
  const others = chosenNames().filter((name) => name !== target.value);
  choose(target.checked ? [...others, target.value] : others);
});

form.addEventListener("submit", (event) => {
  event.preventDefault();
  location.href = `/compare?${new URLSearchParams(chosenNames().map((name) => ["job", name]))}`;
});
form.addEventListener("reset", () => choose([]));
document.addEventListener("refresh", showChoice);
window.addEventListener("pageshow", showChoice); // Back may bring this page out of the browser's memory
showChoice();
