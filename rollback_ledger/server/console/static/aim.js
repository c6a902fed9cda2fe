// Keeps an update from changing what a click or a key does.
//
// The control under the pointer is held in its place. One that takes another's place all the same is deaf for a moment.

const CONTROLS = "main :is(a, button, input[type=checkbox])";
const DEAF_MS = 700;

const deaf = new WeakMap();
let aimedAt = null;
let lastPressAt = -Infinity;

addEventListener("pointermove", (event) => (aimedAt = event.target.closest?.(CONTROLS) ?? null));
document.documentElement.addEventListener("pointerleave", () => (aimedAt = null));
addEventListener("keydown", (event) => {
  aimedAt = null;
  if (event.repeat && ["Enter", " "].includes(event.key) && event.target.matches("a, button")) event.preventDefault();
});

export function guardClicks(onIgnored) {
  const guard = (event) => {
    const control = event.target.closest(CONTROLS);
    const isSecondOfTwo = event.detail > 1 && control?.matches("a, button");
    const isByKey = event.detail === 0;
    if (isSecondOfTwo || (deaf.has(control) && (!isByKey || deaf.get(control).toKeysToo))) {
      event.preventDefault();
      if (!isSecondOfTwo && event.timeStamp - lastPressAt > DEAF_MS) onIgnored();
    } else if (control) {
      [aimedAt, lastPressAt] = [null, event.timeStamp];
    }
  };
  addEventListener("click", guard, { capture: true });
}

// Taking it away would move or remove what the pointer is on.
export function isAimedAt(node) {
  return Boolean(aimedAt) && node.matches("[data-row], tr") && node.parentNode.contains(aimedAt);
}

function meaningOf(control) {
  const fields = [...(control.form?.querySelectorAll("input[type=hidden]:not([name=form_key], [name=holder])") ?? [])];
  const row = control.closest("[data-row]")?.dataset.key;
  return JSON.stringify([row, control.href, control.value, ...fields.map((field) => field.value)]);
}

function controlsInSight() {
  return [...document.querySelectorAll(CONTROLS)]
    .map((control) => ({ control, box: control.getBoundingClientRect() }))
    .filter(({ box }) => box.height && box.bottom > 0 && box.top < innerHeight)
    .map((each) => ({ ...each, meaning: meaningOf(each.control) }));
}

const overlap = (a, b) => a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;

// The focus moves with its control, so a key can miss only if the control itself has come to mean something else.
function deafen(control, toKeysToo) {
  const hearAgain = () => {
    deaf.delete(control);
    control.removeAttribute("aria-disabled");
  };
  clearTimeout(deaf.get(control)?.timer);
  deaf.set(control, { toKeysToo, timer: setTimeout(hearAgain, DEAF_MS) });
  control.setAttribute("aria-disabled", "true");
}

function scrollBackTo(top, control) {
  const distance = control.getBoundingClientRect().top - top;
  const missing = scrollY + distance + innerHeight - document.documentElement.offsetHeight;
  if (missing > 0) document.body.style.minHeight = `${document.body.offsetHeight + missing}px`;
  scrollBy(0, distance);
}

export function keepingAim(update) {
  const before = controlsInSight();
  const target = before.find(({ control }) => control === aimedAt);
  update();
  if (target?.control.isConnected) scrollBackTo(target.box.top, target.control);
  for (const { control, box, meaning } of controlsInSight()) {
    const others = before.filter((old) => old.meaning !== meaning);
    const hasChanged = others.some((old) => old.control === control);
    if (hasChanged || others.some((old) => overlap(old.box, box))) deafen(control, hasChanged);
  }
}
