// What every page does: it keeps its live parts up to date, and answers the keyboard.
(() => {
  const PERIOD_MS = 2000;
  const one = (selector) => document.querySelector(selector);
  const all = (selector) => [...document.querySelectorAll(selector)];
  const chosen = new Set(); // outlives a search, which hides some of them
  const served = new Map();
  let latest = 0;

  async function refresh() {
    const turn = ++latest;
    const response = await fetch(location.href);
    const fresh = new DOMParser().parseFromString(await response.text(), "text/html");
    if (!response.ok) throw new Error(response.statusText);
    if (turn !== latest) return;
    const focused = document.activeElement.id;
    for (const part of all("[data-live]")) {
      const next = fresh.getElementById(part.id);
      const isBeingCopied = !getSelection().isCollapsed && part.contains(getSelection().anchorNode);
      if (next && next.outerHTML !== served.get(part.id) && !isBeingCopied) {
        served.set(part.id, next.outerHTML);
        part.replaceWith(next);
      }
    }
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    showChoice();
  }

  async function stayLive() {
    const began = performance.now();
    if (!document.hidden) {
      const wasRunning = !one("[data-ended]");
      const answered = await refresh().then(() => true, () => false);
      one("#offline").hidden = answered;
      if (answered && (wasRunning || !one("[data-ended]"))) document.dispatchEvent(new Event("tick"));
    }
    setTimeout(stayLive, Math.max(PERIOD_MS * (one("[data-ended]") ? 5 : 1), 5 * (performance.now() - began)));
  }

  function showChoice() {
    const button = one("#compare button");
    if (!button) return;
    for (const box of all("input[name=job]")) box.checked = chosen.has(box.value);
    button.disabled = chosen.size < 2;
    button.textContent = chosen.size ? `Compare ${chosen.size}` : "Compare";
  }

  function moveAmongJobs(step) {
    const links = all("a.job");
    const here = links.indexOf(document.activeElement.closest("tr")?.querySelector("a.job"));
    links[Math.max(0, Math.min(links.length - 1, here + step))]?.focus();
  }

  const actions = {
    "/": () => one("input[type=search]")?.select(),
    j: () => moveAmongJobs(1),
    k: () => moveAmongJobs(-1),
    x: () => document.activeElement.closest("tr")?.querySelector("input[name=job]")?.click(),
    t: () => one("#theme").click(),
  };

  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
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

  document.addEventListener("change", ({ target }) => {
    if (target.name !== "job") return;
    if (target.checked) chosen.add(target.value);
    else chosen.delete(target.value);
    showChoice();
  });

  document.addEventListener("submit", (event) => {
    const form = event.target;
    if (form.dataset.confirm && !confirm(form.dataset.confirm)) event.preventDefault();
    if (form.id === "compare") {
      event.preventDefault();
      location.href = `/compare?${new URLSearchParams([...chosen].map((name) => ["job", name]))}`;
    }
  });

  one("#filter")?.addEventListener("input", ({ currentTarget }) => {
    history.replaceState(null, "", `/?${new URLSearchParams(new FormData(currentTarget))}`);
    refresh().catch(() => (one("#offline").hidden = false));
  });
  one("#keys").addEventListener("click", () => one("#help").showModal());

  for (const part of all("[data-live]")) served.set(part.id, part.outerHTML);
  showChoice();
  if (served.size) setTimeout(stayLive, PERIOD_MS);
})();
