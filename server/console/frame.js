// What surrounds the views: the finder, the relay's state, and the form that asks for a token.

import { ApiError, hasToken, session } from "./api.js";
import { byId, fill, foreign, form, h, update } from "./dom.js";
import { clock } from "./format.js";
import { badge, field, problem } from "./parts.js";
import { go } from "./place.js";
import { searchHref } from "./search.js";

/** @type {number | null} When the relay last answered. */
let answered = null;

/**
 * The "/" key leads to it.
 * @param {AbortSignal} signal
 */
export function showFinder(signal) {
  const label = "Recipient, id or subject";
  const input = h("input", { name: "text", type: "search", placeholder: label, "aria-label": label,
    "aria-keyshortcuts": "/", autocapitalize: "none" });
  fill(byId("finder"), form({ role: "search" }, ({ text }) => {
    input.value = "";
    if (text) go(searchHref(text));
  }, input));
  addEventListener("keydown", (event) => {
    if (event.key !== "/" || document.activeElement?.matches("input, select, textarea")) return;
    event.preventDefault();
    input.focus();
  }, { signal });
}

/** @param {Status} status @param {() => void} signOut */
export function showRelay(status, signOut) {
  update(byId("session"),
    h("span", { class: "node", title: "The node that answers" }, foreign(status.node)),
    !session.mayChange && h("span", { title: "This token may only read" }, badge("read-only")),
    hasToken() && h("button", { onclick: signOut }, "Sign out"));
  showAnswer(!status.storeAvailable &&
    "The store is unavailable. No mail is accepted, and searches and actions fail.");
}

/** @param {Pause | null} pause @param {() => void} signOut */
export function showOwnTenant(pause, signOut) {
  update(byId("session"),
    h("span", { class: "node", title: "The tenant whose token this is" }, foreign(session.tenant)),
    hasToken() && h("button", { onclick: signOut }, "Sign out"));
  showAnswer(pause && ["Your sending is paused, and only the operator can resume it. ",
    foreign(pause.reason)]);
}

/** @param {unknown} error */
export function showOutage(error) {
  if (!(error instanceof ApiError)) throw error;
  document.body.classList.add("stale");
  update(byId("alarm"), foreign(error.message), ". Trying again",
    answered ? `; what you see is stale, from ${clock(answered)}.` : ".");
}

/**
 * The relay has answered, and the page is fresh.
 * @param {Child} alarm False if nothing is wrong.
 */
function showAnswer(alarm) {
  answered = Date.now();
  document.body.classList.remove("stale");
  update(byId("alarm"), alarm);
}

export function clearFrame() {
  answered = null;
  document.body.classList.remove("stale");
  for (const id of ["sections", "finder", "session", "alarm", "view"]) fill(byId(id));
}

/** @param {ApiError | null} refusal Of the last token. @param {(token: string) => void} signIn */
export function askForToken(refusal, signIn) {
  const input = h("input", { name: "token", type: "password", required: true,
    pattern: "\\s*[!-~]+\\s*", autocomplete: "current-password" });
  document.title = "Sign in · godwit";
  fill(byId("view"), form({ class: "panel sign-in" }, ({ token }) => signIn(token),
    h("h1", {}, "Sign in"),
    h("p", {}, "This relay needs one of its API tokens. It is kept until you close this tab."),
    field("Token", input), refusal && problem(refusal),
    h("button", { class: "primary" }, "Sign in")));
  input.focus();
}
