// Modal dialogs. Nothing in the console changes the relay without one.

import { ApiError, request } from "./api.js";
import { fill, foreign, form, h } from "./dom.js";
import { command, copyable, problem } from "./parts.js";
import { go } from "./place.js";

/**
 * Shows it until it is closed, or the operator leaves the view.
 * @param {Child} title @param {Child[]} body
 */
export function openDialog(title, ...body) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" },
    h("h2", { id: "dialog-title" }, title), body);
  const close = () => dialog.classList.contains("lasting") || dialog.close();
  addEventListener("hashchange", close);
  dialog.addEventListener("close", () => {
    removeEventListener("hashchange", close);
    dialog.remove();
  });
  document.body.append(dialog);
  dialog.showModal();
  return dialog;
}

/**
 * Asks, and on a yes gives the fields of `body` to `act`. If that fails, it says why.
 * @param {{title: Child, body: Child, verb: string, refusal?: string, dangerous?: boolean}} ask
 * @param {(values: Texts) => Promise<unknown>} act
 */
export function confirm({ title, body, verb, refusal = "Cancel", dangerous }, act) {
  const trouble = h("div");
  const yes = h("button", { class: dangerous ? "danger" : "primary" }, verb);
  const no = h("button", { type: "button", onclick: () => dialog.close() }, refusal);
  const dialog = openDialog(title, form({}, async (values) => {
    yes.disabled = true;
    try {
      await act(values);
      dialog.close();
    } catch (error) {
      fill(trouble, problem(error));
      // To repeat a change that is pending might make it twice.
      yes.disabled = error instanceof ApiError && error.status === 202;
      if (yes.disabled) fill(no, "Close");
    }
  }, body, trouble, h("div", { class: "tools" }, no, yes)));
  if (dangerous) no.focus();
}

/**
 * For what the relay cannot show again. Only the operator closes it, so that it is not missed.
 * @param {Child} title @param {string} secret
 */
export function showSecret(title, secret) {
  document.querySelector("dialog")?.close();
  const dialog = openDialog(title, form({}, () => dialog.close(),
    h("p", {}, "Copy it now. It is not shown again."), copyable(secret, "it"),
    h("div", { class: "tools" }, h("button", { class: "primary" }, "Done"))));
  dialog.classList.add("lasting");
}

/**
 * Asks, sends a DELETE, and shows the view anew or the one that `next` names.
 * @param {string} verb @param {string} what @param {string} effect @param {() => string} path
 * @param {string} [next]
 */
export function removeButton(verb, what, effect, path, next) {
  return command(verb, () => confirm(
    { title: [`${verb} `, foreign(what), "?"], verb, dangerous: true, body: h("p", {}, effect) },
    () => request("DELETE", path()).then(() => go(next)),
  ), { class: "final", "aria-label": `${verb} ${what}` });
}
