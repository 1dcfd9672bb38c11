// One message: what the queue holds of it and why, joined with what the history remembers.

import { actionButtons, openVerbs } from "./actions.js";
import { get, route, unless } from "./api.js";
import { textPanel } from "./body.js";
import { fill, foreign, h, update } from "./dom.js";
import { facts, heading, loading, panel, placeholder, problem, tagLinks, tenantLink }
  from "./parts.js";
import { href } from "./place.js";
import { poll } from "./poll.js";
import { recipientTable } from "./recipients.js";
import { timeline } from "./timeline.js";

const POLL_MS = 3000, LONGEST_REST_MS = 30_000, MOST_EVENTS = 50;
const OUTLINE = "QUEUED,ACCEPTED,REJECTED,DROP,DELETED,BOUNCED"; // Its start, and each ending.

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
 * @param {boolean} whole Whether all has been read. @param {() => void} changed
 */
function describe(view, message, story, whole, changed) {
  const { name: id, query: { seq } } = view;
  const events = eventsOf(message, story), cut = story?.cursor || events.length > MOST_EVENTS;
  const first = story?.queued ?? events.find((event) => "from" in event);
  const sender = message?.sender ?? first?.from;
  return [
    heading(foreign(message?.subject || first?.subject) ?? "Message"),
    h("section", { class: "panel" }, facts([
      ["Queue id", h("span", { class: "code" }, id)],
      ["Sender", sender !== undefined && foreign(sender || "<>")],
      ["User", foreign(message?.user ?? first?.user)],
      ["Tenant", tenantLink(message?.meta?.tenant ?? first?.tenant)],
      ["Tags", tagLinks(message?.tags ?? first?.tags, "history")],
      ["Message-ID", foreign(message?.meta?.messageId ?? first?.["message-id"])]])),
    panel("Recipients", recipientTable(view, message, story, whole),
      message && actionButtons(verbsFor(message.rows), seq ? { id, seq } : { id }, changed)),
    panel("Timeline",
      events.length > 0 ? timeline(events.slice(-MOST_EVENTS))
        : placeholder("The history has nothing of it so far."),
      cut && h("a", { href: href("history", { id, seq }) }, "See the earlier events too")),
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

/**
 * Adds the rows that follow the first answer. They lack only their conversations.
 * @param {View} view @param {Message} message
 */
async function readOtherRows({ name: id, signal }, message) {
  while (message.cursor) {
    const more = await unless(404, get(route`queue/why/${id}`, { cursor: message.cursor }, signal));
    message.rows.push(...more?.rows ?? []);
    message.cursor = more?.cursor;
  }
}

/**
 * The latest events, and from all the earlier ones only what became of each recipient.
 * @param {View} view @returns {Promise<Story | null>}
 */
async function readStory({ name: id, query: { seq }, signal }) {
  const path = route`history/${id}`;
  /** @type {Story | null} */
  const story = await unless(404, get(path, { seq, limit: String(MOST_EVENTS) }, signal));
  for (let part = story; story && part;) {
    story.recipients = { ...part.recipients, ...story.recipients };
    story.queued ??= part.events.find(({ event }) => event === "QUEUED");
    part = part.cursor && !story.queued && !seq
      ? await unless(404, get(path, { event: OUTLINE, cursor: part.cursor }, signal)) : null;
  }
  // The event of intake, which has the subject, belongs to no one recipient.
  if (story && seq)
    story.queued = (await unless(404, get(path, { event: "QUEUED" }, signal)))?.events[0];
  return story;
}

/** @param {View} view */
export function showMessage(view) {
  const { root, name: id, signal, query: { seq } } = view, trouble = h("div"), body = loading();
  /** @type {Story | null} */
  let story = null;
  let told = "";
  const text = textPanel(view);
  text.hidden = true;
  fill(root, trouble, body, text);
  const refresh = poll(signal, POLL_MS, async () => {
    const began = performance.now();
    // Finished mail is nothing odd, and would otherwise get a 404 at every refresh.
    const { rows, cursor } = await get("queue/messages", { id, seq, limit: "1" }, signal);
    /** @type {Message | null} */
    const message = id && (rows.length > 0 || cursor)
      ? await unless(404, get(route`queue/messages/${id}`, { seq }, signal)) : null;
    text.hidden = !message;
    if (message && !told) update(body, describe(view, message, story, false, refresh));
    if (message) await readOtherRows(view, message);
    // A search of the history may take seconds. It comes second, and only after a change.
    if (progressOf(message) !== told) {
      story = await readStory(view);
      told = progressOf(message);
    }
    fill(trouble);
    update(body, message || story ? describe(view, message, story, true, refresh) : [
      heading("No such message"),
      placeholder("Neither the queue nor the recent history has ", foreign(id), ".")]);
    // A message that costs the relay much to read is read less often.
    return Math.min(10 * (performance.now() - began), LONGEST_REST_MS);
  }, (error) => update(trouble, problem(error)));
}
