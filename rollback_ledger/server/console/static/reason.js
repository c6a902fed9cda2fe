// `required` lets a reason of nothing but spaces through. The server refuses those too.
"use strict";

document.addEventListener("input", ({ target }) => {
  if (!target.matches("[data-reason]")) return;
  target.setCustomValidity(/[^\p{Z}\p{C}]/u.test(target.value) ? "" : "Give a reason.");
});
