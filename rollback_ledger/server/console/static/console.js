// Keeps the page up to date and sends its forms in place. Every page also works without this.
"use strict";

const POLL_MS = 1000;
const REFRESH_MS = 15000; // Even with no new event, since times are shown as "5 min ago".
const TIMEOUT_MS = 20000;
const TOAST_MS = 6000;

const byId = (id) => document.getElementById(id);
const keyOf = (node) => node.dataset?.key ?? (node.getAttribute?.("id") || null);
const isDraft = (node) => [...(node.querySelectorAll?.("textarea") ?? [])].some((field) => field.value);

// Make `old` look like `fresh` without replacing it, so that focus, selection and half-written notes survive.
function update(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || name === "aria-busy" || value === old.getAttribute(name)) continue;
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
  }
  updateChildren(old, fresh);
}

function updateChildren(old, fresh) {
  const unused = [...old.childNodes];
  const pairs = [...fresh.childNodes].map((wanted) => {
    const index = unused.findIndex((node) => node.nodeName === wanted.nodeName && keyOf(node) === keyOf(wanted));
    return [index < 0 ? null : unused.splice(index, 1)[0], wanted];
  });
  for (const node of unused) {
    if (node.matches?.(".case") && isDraft(node)) node.classList.add("gone");
    else node.remove();
  }
  // Moving a node takes its focus away, so the one that has it stays put and the others move round it.
  let previous = null;
  for (const [existing, wanted] of pairs) {
    const node = existing ?? wanted;
    if (existing) update(existing, wanted);
    const place = previous ? previous.nextSibling : old.firstChild;
    if (node !== place && !node.contains(document.activeElement)) old.insertBefore(node, place);
    previous = node;
  }
}

async function ask(address, options = {}) {
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(problem.detail), { answered: true });
}

let newestRefresh = 0;

async function refresh() {
  const mine = ++newestRefresh;
  const text = await (await ask(location.href)).text();
  if (mine !== newestRefresh) return;
  const fresh = new DOMParser().parseFromString(text, "text/html");
  const focused = document.activeElement;
  for (const id of ["pages", "main"]) updateChildren(byId(id), fresh.getElementById(id));
  if (!focused.isConnected) byId("main").focus({ preventScroll: true });
}

function showTrouble(text) {
  const message = text ? `This page may be out of date. ${text}` : "";
  if (byId("trouble").textContent !== message) byId("trouble").textContent = message;
  byId("trouble").hidden = !text;
  byId("pulse").hidden = false;
  byId("pulse").textContent = text ? "Not live" : "Live";
  byId("pulse").classList.toggle("lost", Boolean(text));
}

async function follow() {
  let shown = null;
  let refreshedAt = 0;
  for (;;) {
    const began = performance.now();
    try {
      if (!document.hidden) {
        const { position, problem } = await (await ask("/live")).json();
        if (position !== shown || began - refreshedAt > REFRESH_MS || document.querySelector("[data-pending]")) {
          await refresh();
          [shown, refreshedAt] = [position, began];
        }
        showTrouble(problem);
      }
    } catch (error) {
      showTrouble(error.answered ? error.message : "The server cannot be reached.");
    }
    // A slow server is asked less often.
    const pause = Math.min(REFRESH_MS, Math.max(POLL_MS, 4 * (performance.now() - began)));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

let toastTimer;

function toast(text, { failed = false, page } = {}) {
  byId("toast").textContent = text;
  if (page && !location.href.includes(page)) {
    byId("toast").append(Object.assign(document.createElement("a"), { href: page, textContent: "View" }));
  }
  byId("toast").classList.toggle("failed", failed);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), failed ? 3 * TOAST_MS : TOAST_MS);
}

document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!form.hasAttribute("data-live")) return;
  event.preventDefault();
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  const body = new URLSearchParams(new FormData(form, event.submitter));
  const sendsNote = !event.submitter?.formNoValidate;
  try {
    const { detail, page } = await (await ask(form.action, { method: "POST", body })).json();
    if (sendsNote) form.reset();
    toast(detail, { page });
  } catch (error) {
    const text = error.answered ? error.message : "No answer came, so this may or may not have been recorded.";
    toast(text, { failed: true });
  }
  await refresh().catch(() => {}); // `follow` reports a server that is away.
  form.removeAttribute("aria-busy");
});

document.addEventListener("keydown", (event) => {
  const step = { j: 1, k: -1 }[event.key];
  if (!step || event.ctrlKey || event.metaKey || event.altKey || event.target.matches("input, textarea, select")) return;
  const rows = [...document.querySelectorAll("[data-row]")];
  rows[rows.indexOf(event.target.closest("[data-row]")) + step]?.focus();
});

if (byId("pulse")) follow();
