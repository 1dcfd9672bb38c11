// Modal dialogs. Nothing in the console changes the relay without one.

import { fill, form, h } from "./dom.js";
import { problem } from "./parts.js";

/**
 * Shows it until it is closed, or the operator leaves the view.
 * @param {Child} title @param {Child[]} body
 */
export function openDialog(title, ...body) {
  const dialog = h("dialog", { "aria-labelledby": "dialog-title" },
    h("h2", { id: "dialog-title" }, title), body);
  const close = () => dialog.close();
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
 * @param {{title: Child, body: Child, verb: string, dangerous?: boolean}} question
 * @param {(values: Texts) => Promise<unknown>} act
 */
export function confirm({ title, body, verb, dangerous }, act) {
  const trouble = h("div");
  const yes = h("button", { class: dangerous ? "danger" : "primary" }, verb);
  const no = h("button", { type: "button", onclick: () => dialog.close() }, "Cancel");
  const dialog = openDialog(title, form({}, async (values) => {
    yes.disabled = true;
    try {
      await act(values);
      dialog.close();
    } catch (error) {
      fill(trouble, problem(error));
      yes.disabled = false;
    }
  }, body, trouble, h("div", { class: "tools" }, no, yes)));
}
