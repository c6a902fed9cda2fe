// Keeps the page up to date and sends its forms in place. Every page also works without this.

import { guardClicks, isAimedAt, keepingAim } from "./aim.js";
import * as drafts from "./drafts.js";
import { keepingPlace } from "./keyboard.js";
import { morphChildren } from "./morph.js";

const POLL_MS = 1000;
const REFRESH_MS = 15000; // Even with no new event, since times are shown as "5 min ago".
const TIMEOUT_MS = 20000;
const TOAST_MS = 6000;
const MOST_FOLLOWED = 20;

const byId = (id) => document.getElementById(id);
const link = (href, textContent) => Object.assign(document.createElement("a"), { href, textContent });

async function ask(address, options = {}) {
  const response = await fetch(address, { signal: AbortSignal.timeout(TIMEOUT_MS), ...options });
  if (response.ok) return response;
  const problem = await response.json().catch(() => ({ detail: `The server answered ${response.status}.` }));
  throw Object.assign(new Error(problem.detail), { status: response.status });
}

async function fetchPage(address) {
  return new DOMParser().parseFromString(await (await ask(address)).text(), "text/html");
}

// A sign-in, here or in another tab, changes the key that every form must send.
function takeFormKey(fresh) {
  const key = fresh.querySelector("[name=form_key]")?.value;
  if (key) for (const field of document.getElementsByName("form_key")) field.value = key;
}

let newestRefresh = 0;
let followed = [];

async function refresh() {
  const mine = ++newestRefresh;
  const address = new URL(location.href);
  for (const id of followed) address.searchParams.append("follow", id);
  const fresh = await fetchPage(address);
  if (mine !== newestRefresh) return;
  drafts.liftLimits(fresh);
  const isInUse = (node) => drafts.holdsADraft(node) || isAimedAt(node);
  const update = () => {
    for (const id of ["pages", "main"]) morphChildren(byId(id), fresh.getElementById(id), isInUse);
    drafts.restoreDrafts();
  };
  keepingAim(() => keepingPlace(update));
  takeFormKey(fresh);
}

function signInLink() {
  return link(`/sign-in?${new URLSearchParams({ then: location.pathname + location.search })}`, "Sign in");
}

let shownTrouble = "";

function showTrouble(text, { isSignedOut = false } = {}) {
  const cause = isSignedOut ? "You are signed out. What you have typed here is kept." : text;
  const message = text ? `This page may be out of date. ${cause} ` : "";
  if (shownTrouble !== message) {
    keepingAim(() => {
      byId("trouble").replaceChildren(message, isSignedOut ? signInLink() : "");
      byId("trouble").hidden = !text;
    });
  }
  shownTrouble = message;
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
        if (position !== shown || began - refreshedAt > REFRESH_MS || document.querySelector("[data-pending], .gone")) {
          await refresh();
          [shown, refreshedAt] = [position, began];
        }
        showTrouble(problem);
      }
    } catch (error) {
      shown = null;
      const text = error.status ? error.message : "The server cannot be reached.";
      showTrouble(text, { isSignedOut: error.status === 401 });
    }
    // A slow server is asked less often.
    const pause = Math.min(REFRESH_MS, Math.max(POLL_MS, 4 * (performance.now() - began)));
    await new Promise((resolve) => setTimeout(resolve, pause));
  }
}

let toastTimer;

function toast(text, { failed = false, page } = {}) {
  byId("toast").textContent = text;
  if (page && !location.href.includes(page)) byId("toast").append(link(page, "View"));
  byId("toast").classList.toggle("failed", failed);
  clearTimeout(toastTimer);
  toastTimer = setTimeout(() => (byId("toast").textContent = ""), failed ? 3 * TOAST_MS : TOAST_MS);
}

async function sendInPlace(form, button) {
  if (form.hasAttribute("aria-busy")) return;
  form.setAttribute("aria-busy", "true");
  const body = new URLSearchParams(new FormData(form, button));
  const onSaved = drafts.sendingInPlace(form);
  try {
    const answer = await (await ask(form.getAttribute("action"), { method: "POST", body })).json();
    onSaved();
    if (answer.follow) followed = [...followed, answer.follow].slice(-MOST_FOLLOWED);
    toast(answer.detail, { page: answer.page, failed: answer.warns });
  } catch (error) {
    const text = error.status ? error.message : "No answer came, so this may or may not have been recorded.";
    toast(text, { failed: true });
  }
  await refresh().catch(() => {}); // `follow` reports a server that is away.
  form.removeAttribute("aria-busy");
}

// The page may have been open for longer than the cookie that holds its key.
async function sendWithAFreshKey(form) {
  await fetchPage(form.getAttribute("action")).then(takeFormKey, () => {}); // Sending it shows what is wrong.
  form.submit();
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (form.matches("[data-live], [data-fresh-key]")) event.preventDefault();
  if (form.matches("[data-live]")) sendInPlace(form, event.submitter);
  else if (form.matches("[data-fresh-key]")) sendWithAFreshKey(form);
  else drafts.sendingWithThePage(form);
});

guardClicks(() => toast("The page had just changed there, so nothing was done. Look, and press again.", { failed: true }));
addEventListener("pageshow", drafts.onArrival);
if (byId("pulse")) follow();
