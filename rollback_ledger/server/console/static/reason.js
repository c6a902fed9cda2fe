// `required` lets a reason of nothing but spaces through. Once that is emptied, the browser asks for one itself.
"use strict";

function refuseABlankReason(event) {
  const field = event.target.querySelector("[data-reason]");
  if (!field || /[^\p{Z}\p{C}]/u.test(field.value)) return;
  event.preventDefault();
  event.stopPropagation();
  field.value = "";
  field.dispatchEvent(new Event("input", { bubbles: true }));
  field.reportValidity();
}

addEventListener("submit", refuseABlankReason, { capture: true });
