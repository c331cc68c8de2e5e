// The theme follows the system until someone switches it.

const storageKey = "appbahn-theme";
const root = document.documentElement;

export function restoreTheme() {
  try {
    root.dataset.theme = localStorage.getItem(storageKey) ?? "";
  } catch {
    // With storage blocked, the system's theme applies.
  }
}

export function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const other = (root.dataset.theme || system) === "dark" ? "light" : "dark";
  root.dataset.theme = other === system ? "" : other;
  try {
    localStorage.setItem(storageKey, root.dataset.theme);
  } catch {
    // With storage blocked, the choice lasts until the next load.
  }
}
