// A message's recipients, waiting and finished, a page at a time.

import { foreign, h } from "./dom.js";
import { count, counted, moment } from "./format.js";
import { badge, subtext, table, when } from "./parts.js";
import { hrefWith, messageHref } from "./place.js";
import { siteSummary } from "./sites.js";

const PAGE = 50;

/** @typedef {{seq: string, to: string, state: string, what: () => Child}} Recipient */

/** @param {WaitingRow} row @returns {Recipient} */
function waiting({ seq, recipient, state, zone, why }) {
  return { seq, to: recipient, state: why.code === "sending" ? "sending" : state, what: () => [
    h("div", { class: "why" }, foreign(why.text)),
    subtext(why.until && ["until ", when(why.until, moment), ", ", when(why.until), " · "],
      "zone ", foreign(zone)),
    why.site && siteSummary(why.site)] };
}

/**
 * In the order in which the message names them, so that none moves to another page as it ends.
 * @param {Message | null} message @param {Story | null} story @returns {Recipient[]}
 */
function recipientsOf(message, story) {
  const rows = message?.rows ?? [], waits = new Set(rows.map((row) => row.seq));
  const finished = Object.entries(story?.recipients ?? {})
    .filter(([seq, { fate }]) => !waits.has(seq) && fate !== "deferred")
    .map(([seq, { to, fate, time }]) => ({ seq, to, state: fate, what: () => when(time, moment) }));
  return [...rows.map(waiting), ...finished]
    .sort((a, b) => a.seq.length - b.seq.length || (a.seq < b.seq ? -1 : 1));
}

/** @param {Recipient[]} recipients */
function totals(recipients) {
  const byState = new Map();
  for (const { state } of recipients) byState.set(state, (byState.get(state) ?? 0) + 1);
  return [...byState].sort().map(([state, number]) => `${count(number)} ${state}`).join(", ");
}

/**
 * @param {View} view @param {Message | null} message @param {Story | null} story
 * @param {boolean} whole False while more are being read.
 */
export function recipientTable(view, message, story, whole) {
  const { name: id, query } = view, all = recipientsOf(message, story);
  const pages = Math.ceil(all.length / PAGE);
  const page = Math.max(1, Math.min(parseInt(query.page) || 1, pages)), first = (page - 1) * PAGE;
  const to = message?.meta?.to;
  const named = Array.isArray(to) ? to.length : story?.queued?.recipients ?? 0;
  const unknown = whole && !query.seq ? named - all.length : 0;
  /** @param {string} text @param {number} number */
  const link = (text, number) => number >= 1 && number <= pages && h("a",
    { "data-key": text, class: "button", href: hrefWith(view, { page: String(number) }) },
    `${text} page`);
  return [
    table([
      { title: "Recipient", kind: "name", cell: ({ seq, to }) => (all.length > 1
        ? h("a", { href: messageHref(id, { seq }) }, foreign(to)) : foreign(to)) },
      { title: "State", kind: "nowrap", cell: ({ state }) => badge(state) },
      { title: "Why, or when", kind: "wide", cell: ({ what }) => what() },
    ], all.slice(first, first + PAGE), "Nobody waits for it."),
    query.seq ? h("div", { class: "footer" }, h("a", { href: messageHref(id) }, "All recipients"))
      : (all.length > 1 || unknown > 0) && h("div", { class: "footer" },
        h("span", {},
          pages > 1 && `${count(first + 1)} to ${count(Math.min(first + PAGE, all.length))} of `,
          counted(all.length, "recipient"), whole ? `: ${totals(all)}.` : " so far…",
          unknown > 0 && ` Neither the queue nor the history has the other ${count(unknown)}.`),
        h("div", { class: "tools" }, link("Previous", page - 1), link("Next", page + 1)))];
}
