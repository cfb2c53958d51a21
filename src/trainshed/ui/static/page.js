// What every page does: it answers the keyboard, and asks before it stops anything.
const one = (selector) => document.querySelector(selector);
const all = (selector) => [...document.querySelectorAll(selector)];

function moveAmongJobs(step) {
  const links = all("a.job");
  const here = links.indexOf(inFocusedRow("a.job"));
  links[Math.max(0, Math.min(links.length - 1, here + step))]?.focus();
}

const inFocusedRow = (selector) => document.activeElement.closest("tr")?.querySelector(selector);

const actions = {
  "/": () => one("input[type=search]")?.select(),
  j: () => moveAmongJobs(1),
  k: () => moveAmongJobs(-1),
  x: () => inFocusedRow("input[name=job], a.fold")?.click(),
  t: () => one("#theme").click(),
};

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.matches("select")) return;
  if (event.target.matches("input[type=search]")) {
    if (event.key === "Escape") event.target.blur();
    if (event.key === "ArrowDown") moveAmongJobs(1);
    return;
  }
  const target = all("[data-key]").find((element) => element.dataset.key === event.key);
  const action = target ? () => target.click() : actions[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});

document.addEventListener("submit", (event) => {
  const question = event.target.dataset.confirm;
  if (question && !confirm(question)) event.preventDefault();
});

one("#keys").addEventListener("click", () => one("#help").showModal());
