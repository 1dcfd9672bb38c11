// How an event (docs/reference/events.md) is put into words.

import { badge } from "./parts.js";

/** @type {Texts} Those whose own names would mislead. */
const WORDS = {
  ACCEPTED: "delivered", DROP: "dropped", NOQUEUE: "not queued", UNHELD: "released",
  QUEUE_BOUNCE: "notice queued", SKIPBOUNCE: "no notice", BOUNCE_SEND_FAILED: "notice failed",
  SPAMCHECK: "spam check", VIRUSCHECK: "virus check", BOUNCED: "bounced later",
};

export const EVENT_NAMES = [
  "QUEUED", "ACCEPTED", "DEFERRED", "REJECTED", "POSTPONED", "DROP", "DELETED", "NOQUEUE",
  "REFUSED", "DISCARDED", "STORED", "SPAMCHECK", "VIRUSCHECK", "QUEUE_BOUNCE", "SKIPBOUNCE",
  "BOUNCE_SEND_FAILED", "HELD", "UNHELD", "RETRIED", "REROUTED", "PAUSED", "RESUMED", "SUPPRESSED",
  "UNSUPPRESSED", "COLLECTED", "BOUNCED", "COMPLAINED", "UNSUBSCRIBED",
];

// What every view shows in its own way, or not at all.
const SHOWN_ELSEWHERE = new Set(["event", "time", "node", "id", "seq",
  "to", "address", "from", "message-id", "by", "tenant", "entry"]);

/** @param {string} name */
export function eventWord(name) {
  return WORDS[name] ?? name.toLowerCase();
}

/** @param {MailEvent} event */
export function eventBadge(event) {
  if (!event.by) return badge(eventWord(event.event));
  return [badge(event.event === "REJECTED" ? "bounced" : eventWord(event.event)),
    ` by the ${event.by}`];
}

/**
 * The relay also rejects mail that it has not tried to send.
 * @param {MailEvent} event
 */
export function isAttempt({ attempt, by, category }) {
  return attempt !== undefined && !by && category !== "suppressed";
}

/**
 * Its gist, in one line.
 * @param {MailEvent} event @returns {string}
 */
export function eventText(event) {
  if (event.event === "QUEUED") return event.subject ?? "";
  if (event.event === "COMPLAINED")
    return `The recipient reported it${event.category ? ` (${event.category})` : ""}`;
  if (event.event === "UNSUBSCRIBED")
    return event.list ? `The recipient left the list ${event.list}` : "The recipient left its list";
  return event.response ?? Object.entries(event)
    .filter(([key, value]) => !SHOWN_ELSEWHERE.has(key) && typeof value !== "object")
    .map(([key, value]) => `${key}: ${value}`).join(" · ");
}
