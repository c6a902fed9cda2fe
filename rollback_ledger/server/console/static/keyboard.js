// Moves between a page's rows, and keeps the keyboard's place when its row or button goes away.

const allRows = () => [...document.querySelectorAll("[data-row]")];

document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  const isTyping = event.target.matches("input:not([type=checkbox]), textarea, select");
  if (!step || event.ctrlKey || event.metaKey || event.altKey || isTyping) return;
  const rows = allRows();
  rows[rows.indexOf(event.target.closest("[data-row]")) + step]?.focus();
});

// The focus goes to a row and never to a button, so that one more Enter does nothing.
export function keepingPlace(update) {
  const focused = document.activeElement;
  const rows = allRows();
  const index = rows.indexOf(focused.closest("[data-row]"));
  const nearest = index < 0 ? [] : [...rows.slice(index), ...rows.slice(0, index).reverse()];
  for (let around = focused.parentElement; around?.closest("main"); around = around.parentElement) nearest.push(around);
  update();
  if (focused.isConnected) return;
  const place = nearest.find((node) => node.isConnected) ?? document.getElementById("main");
  if (!place.hasAttribute("tabindex")) place.tabIndex = -1;
  place.focus({ preventScroll: true });
}
