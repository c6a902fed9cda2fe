// What is typed into a textarea stays until the ledger has it. The tab keeps a copy, which outlasts a new sign-in.

const SENT = "sent with the last page";
const fieldsIn = (root) => [...root.querySelectorAll("textarea")];

// What the note is about is in its form's hidden fields. These ones only say how things stood.
const PASSING = ["form_key", "seen", "holder", "selection"];

function keyOf(field) {
  const hidden = [...field.form.querySelectorAll("input[type=hidden]")].filter(({ name }) => !PASSING.includes(name));
  const about = [field.form.getAttribute("action"), field.name, ...hidden.map(({ value }) => value.slice(0, 300))];
  return JSON.stringify([document.body.dataset.user, ...about]);
}

function sayIfTooLong(field) {
  const [length, longest] = [[...field.value].length, Number(field.closest("[data-longest]").dataset.longest)];
  const [has, limit] = [length, longest].map((number) => number.toLocaleString("en"));
  const problem = length > longest ? `This has ${has} characters, and the limit is ${limit}. Shorten it.` : "";
  field.setCustomValidity(problem);
  let warning = field.parentNode.querySelector(":scope > .too-long");
  if (!problem) return warning?.remove();
  if (!warning) {
    warning = Object.assign(document.createElement("p"), { className: "too-long", role: "alert" });
    Object.assign(warning.dataset, { ours: "", key: "too-long" });
    field.after(warning);
  }
  if (warning.textContent !== problem) warning.textContent = problem;
}

function keep(field) {
  sayIfTooLong(field);
  if (field.value) sessionStorage.setItem(keyOf(field), field.value);
  else sessionStorage.removeItem(keyOf(field));
}

document.addEventListener("input", ({ target }) => target.matches("textarea") && keep(target));

export function holdsADraft(node) {
  const fields = node.matches("textarea") ? [node] : fieldsIn(node);
  return fields.some((field) => field.value || field === document.activeElement);
}

// A browser cuts pasted text at `maxlength` without a word.
export function liftLimits(root) {
  for (const field of root.querySelectorAll("textarea[maxlength]")) {
    field.dataset.longest = field.maxLength;
    field.removeAttribute("maxlength");
  }
}

export function restoreDrafts() {
  for (const field of fieldsIn(document)) {
    const draft = sessionStorage.getItem(keyOf(field));
    if (draft && !field.value) {
      field.value = draft;
      field.closest("details")?.setAttribute("open", "");
    }
    sayIfTooLong(field);
  }
}

// Returns what to call once the form is saved. That clears what was sent, and leaves what has been typed since.
export function sendingInPlace(form) {
  const sent = fieldsIn(form).map((field) => [field, field.value]);
  return () => {
    for (const [field, text] of sent) {
      if (text && field.value.startsWith(text)) field.value = field.value.slice(text.length).trimStart();
      keep(field);
    }
  };
}

// The next page tells whether the form was saved. Until it comes, nothing more can be typed and lost with this one.
export function sendingWithThePage(form) {
  sessionStorage.setItem(SENT, JSON.stringify(fieldsIn(form).map(keyOf)));
  for (const field of fieldsIn(form)) field.readOnly = true;
}

export function onArrival() {
  const sent = JSON.parse(sessionStorage.getItem(SENT) ?? "[]");
  const wasSaved = !("refused" in document.body.dataset) && performance.getEntriesByType("navigation")[0].type === "navigate";
  if (wasSaved) sent.forEach((key) => sessionStorage.removeItem(key));
  sessionStorage.removeItem(SENT);
  for (const field of fieldsIn(document)) field.readOnly = false;
  liftLimits(document);
  restoreDrafts();
}
