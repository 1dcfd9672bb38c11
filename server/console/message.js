// One message: what the queue holds of it and why, joined with what the history remembers.

import { actionButtons, openVerbs } from "./actions.js";
import { get, route, unless } from "./api.js";
import { fill, foreign, h, update } from "./dom.js";
import { moment } from "./format.js";
import { badge, facts, heading, loading, panel, placeholder, problem, subtext, table, tenantLink,
  when } from "./parts.js";
import { href, messageHref } from "./place.js";
import { poll } from "./poll.js";
import { siteSummary } from "./sites.js";
import { timeline } from "./timeline.js";

const POLL_MS = 3000;

/** @typedef {{seq: string, to: string, state: string, what: Child}} Recipient */

/** @param {WaitingRow} row @returns {Recipient} */
function waiting({ seq, recipient, state, zone, why }) {
  return { seq, to: recipient, state: why.code === "sending" ? "sending" : state, what: [
    h("div", { class: "why" }, foreign(why.text)),
    subtext(why.until && ["until ", when(why.until, moment), ", ", when(why.until), " · "],
      "zone ", foreign(zone)),
    why.site && siteSummary(why.site)] };
}

/** @param {Message | null} message @param {Story | null} story @returns {Recipient[]} */
function recipientsOf(message, story) {
  const rows = message?.rows ?? [], waits = new Set(rows.map((row) => row.seq));
  const finished = Object.entries(story?.recipients ?? {})
    .filter(([seq, { fate }]) => !waits.has(seq) && fate !== "deferred")
    .map(([seq, { to, fate, time }]) => ({ seq, to, state: fate, what: when(time, moment) }));
  return [...rows.map(waiting), ...finished];
}

/** @param {View} view @param {Recipient[]} recipients @param {string | null | undefined} cursor */
function recipientTable({ name: id, query }, recipients, cursor) {
  return [
    table([
      { title: "Recipient", kind: "name", cell: ({ seq, to }) => (recipients.length > 1
        ? h("a", { href: messageHref(id, { seq }) }, foreign(to)) : foreign(to)) },
      { title: "State", kind: "nowrap", cell: ({ state }) => badge(state) },
      { title: "Why, or when", kind: "wide", cell: ({ what }) => what },
    ], recipients, "Nobody waits for it."),
    (cursor || query.cursor || query.seq) && h("div", { class: "footer" },
      h("a", { href: messageHref(id) }, "All recipients"),
      cursor && h("a", { class: "button", href: messageHref(id, { cursor }) }, "Next page"))];
}

/**
 * The queue keeps each row's last attempt, also where the history does not.
 * @param {Message | null} message @param {Story | null} story @returns {MailEvent[]}
 */
function eventsOf(message, story) {
  const events = story?.events ?? [];
  const told = new Set(events.map((event) => `${event.seq} ${event.attempt}`));
  const untold = (message?.rows ?? []).flatMap((row) =>
    (row.lastAttempt && !told.has(`${row.seq} ${row.attempts}`) ? {
      event: "DEFERRED", time: row.lastAttempt, seq: row.seq, to: row.recipient,
      attempt: row.attempts, response: row.reply, conversation: row.trace,
    } : []));
  return [...events, ...untold].sort((a, b) => Date.parse(a.time) - Date.parse(b.time));
}

/** @param {Message | null} message */
function headerOf(message) {
  const lines = message?.meta?.headers;
  return Array.isArray(lines) && h("details", { class: "panel" }, h("summary", {}, "Header"),
    h("div", { class: "header code" }, lines.map(({ line }) => h("div", {}, foreign(line)))));
}

/** @param {WaitingRow[]} rows */
function verbsFor(rows) {
  const states = new Set(rows.map((row) => row.state));
  /** @type {Record<string, boolean>} */
  const applies = { hold: states.has("queued") || states.has("deferred"),
    release: states.has("held"), retry: states.has("deferred") };
  return openVerbs().filter((verb) => applies[verb] ?? true);
}

/**
 * @param {View} view @param {Message | null} message @param {Story | null} story
 * @param {() => void} changed
 */
function describe(view, message, story, changed) {
  const { name: id, query: { seq } } = view;
  const events = eventsOf(message, story), first = events.find((event) => "from" in event);
  const sender = message?.sender ?? first?.from;
  return [
    heading(foreign(message?.subject || first?.subject) ?? "Message"),
    h("section", { class: "panel" }, facts([
      ["Queue id", h("span", { class: "code" }, id)],
      ["Sender", sender !== undefined && foreign(sender || "<>")],
      ["User", foreign(message?.user ?? first?.user)],
      ["Tenant", tenantLink(message?.meta?.tenant ?? first?.tenant)],
      ["Message-ID", foreign(message?.meta?.messageId ?? first?.["message-id"])]])),
    panel("Recipients", recipientTable(view, recipientsOf(message, story), message?.cursor),
      message && actionButtons(verbsFor(message.rows), seq ? { id, seq } : { id }, changed)),
    panel("Timeline",
      events.length > 0 ? timeline(events) : placeholder("The history has nothing of it so far."),
      story?.cursor && h("a", { href: href("history", { id, seq }) }, "Search for older events")),
    headerOf(message)];
}

/**
 * What changes only together with an event.
 * @param {Message | null} message
 */
function progressOf(message) {
  const rows = message?.rows ?? [];
  return JSON.stringify(rows.map((row) => [row.seq, row.state, row.attempts, row.zone]));
}

/** @param {View} view */
export function showMessage(view) {
  const { root, signal, query: { seq, cursor } } = view, id = view.name;
  const trouble = h("div"), body = loading();
  /** @type {Story | null} */
  let story = null;
  let told = "";
  fill(root, trouble, body);
  const refresh = poll(signal, POLL_MS, async () => {
    /** @type {Message | null} */
    const message = await unless(404, get(route`queue/messages/${id}`, { seq, cursor }, signal));
    // A search of the history may take seconds. It comes second, and only after a change.
    if (progressOf(message) !== told) {
      if (message && !told) update(body, describe(view, message, story, refresh));
      story = await unless(404, get(route`history/${id}`, { seq }, signal));
      told = progressOf(message);
    }
    fill(trouble);
    update(body, message || story ? describe(view, message, story, refresh) : [
      heading("No such message"),
      placeholder("Neither the queue nor the recent history has ", foreign(view.name), ".")]);
  }, (error) => update(trouble, problem(error)));
}
