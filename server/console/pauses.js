// Pausing and resuming a zone, provider, domain, user, sender or tenant.

import { get, request, route } from "./api.js";
import { confirm } from "./dialog.js";
import { foreign, h } from "./dom.js";
import { command, excerpt, faint, field, nameInput, table, when } from "./parts.js";
import { refreshStatus } from "./status.js";

/** @param {string} method @param {string} kind @param {string} name @param {object} [body] */
async function change(method, kind, name, body) {
  await request(method, route`pauses/${kind}/${name}`, body);
  refreshStatus();
}

/**
 * Without a name, it asks for one.
 * @param {string} kind @param {string} [name]
 */
function pause(kind, name) {
  confirm({
    title: name ? [`Pause the ${kind} `, foreign(name), "?"] : `Pause a ${kind}`,
    verb: "Pause",
    body: [
      h("p", {}, kind === "tenant"
        ? "Its new mail is deferred. Its queued mail waits, and does not expire."
        : "Its mail is still accepted, but no node sends it until it is resumed. "
          + "It does not expire meanwhile."),
      !name && field("Name", nameInput("name")),
      field("Reason (optional)", h("input", { name: "reason" }))],
  }, async (values) => {
    await change("PUT", kind, name ?? values.name, { reason: values.reason });
    if (!name) doubtName(kind, values.name);
  });
}

/**
 * A name that was typed may be mistyped, and the operator would believe that its mail has stopped.
 * @param {string} kind @param {string} name
 */
async function doubtName(kind, name) {
  const value = kind === "sender" && name.startsWith("@") ? `*${name}` : name;
  const query = { [kind]: value, limit: "1" }, place = location.hash;
  const answers = await Promise.allSettled(
    [get("queue/messages", query), get("history", { ...query, event: "QUEUED" })]);
  const seen = answers.some((answer) => answer.status === "fulfilled"
    && (answer.value.rows ?? answer.value.events).length > 0);
  if (seen || place !== location.hash || document.querySelector("dialog[open]")) return;
  confirm({
    title: ["No mail of the ", kind, " ", foreign(name), " was found"],
    body: h("p", {}, "It is paused, but a quick look at the queue and the history shows no such "
      + "mail. If the name is mistyped, the mail that you meant is still being sent."),
    verb: "Undo the pause",
    refusal: "Keep it",
  }, () => change("DELETE", kind, name));
}

/** @param {string} kind @param {string} name */
function resume(kind, name) {
  confirm({
    title: [`Resume the ${kind} `, foreign(name), "?"],
    verb: "Resume",
    body: h("p", {}, kind === "tenant"
      ? "All of its queued mail is sent, however much of it bounces, and new mail is accepted. "
        + "If that mail is spam, first change the stolen password and delete the mail."
      : "The mail that is due leaves at once, within its limits."),
  }, () => change("DELETE", kind, name));
}

/** @param {string} kind @param {string} name @param {boolean} paused */
export function pauseButton(kind, name, paused) {
  const text = paused ? "Resume" : "Pause";
  return command(text, () => (paused ? resume : pause)(kind, name),
    { "aria-label": `${text} ${kind} ${name}`, "data-key": `${kind} ${name}` });
}

export function pauseByNameButtons() {
  return ["domain", "user", "sender"].map((kind) => command(`Pause a ${kind}`, () => pause(kind)));
}

/** @param {Pause[]} pauses */
export function pauseTable(pauses) {
  return table([
    { title: "Paused", kind: "name", cell: ({ kind, name }) =>
      [h("b", {}, foreign(name)), " ", faint(kind)] },
    { title: "Since", kind: "nowrap", cell: ({ since }) => when(since) },
    { title: "Reason", kind: "wide", cell: ({ reason }) => excerpt(reason) },
    { title: "", kind: "buttons", cell: ({ kind, name }) => pauseButton(kind, name, true) },
  ], pauses, "Nothing is paused.");
}
