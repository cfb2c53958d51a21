// Light or dark: the system's, until the user chooses. It runs before the page is drawn, so nothing flashes.
(() => {
  const root = document.documentElement;
  const system = matchMedia("(prefers-color-scheme: dark)");

  function apply(theme) {
    root.dataset.theme = theme ?? (system.matches ? "dark" : "light");
    document.dispatchEvent(new Event("theme"));
  }

  function stored(choice) {
    try {
      if (choice) localStorage.theme = choice;
      return localStorage.theme;
    } catch {
      return choice; // a file that was opened from disk may have no storage
    }
  }

  apply(stored());
  system.addEventListener("change", () => apply(stored()));
  document.addEventListener("click", (event) => {
    if (event.target.closest("#theme")) apply(stored(root.dataset.theme === "dark" ? "light" : "dark"));
  });
})();
