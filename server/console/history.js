// Searching what has recently happened.

import { fill, foreign, h } from "./dom.js";
import { EVENT_NAMES, eventBadge, eventText, eventWord } from "./events.js";
import { filterForm, filterOf } from "./filter.js";
import { moment } from "./format.js";
import { excerpt, faint, field, heading, panel, select, subtext, tagLinks, tenantLink, when }
  from "./parts.js";
import { href, messageHref } from "./place.js";
import { results } from "./results.js";

const EVENTS = [["", "Any"], ...EVENT_NAMES.map((name) => [name, eventWord(name)])];

/** @type {Column<MailEvent>[]} */
export const EVENT_COLUMNS = [
  { title: "Time", kind: "nowrap", cell: (event) => when(event.time, moment) },
  { title: "Event", kind: "nowrap", cell: eventBadge },
  { title: "Recipient", kind: "name", cell: (event) => [
    excerpt(event.to?.replaceAll(",", ", ") ?? event.address),
    event.from !== undefined && subtext("from ", foreign(event.from || "<>"),
      tenantLink(event.tenant, " · tenant "))] },
  { title: "Detail", kind: "wide", cell: (event) =>
    [excerpt(eventText(event)), event.mx && subtext(foreign(event.mx)),
      tagLinks(event.tags, "history")] },
  { title: "Message", kind: "nowrap", cell: ({ id }) =>
    id && h("a", { class: "code", href: messageHref(id) }, id) },
];

/** @param {number} value */
const padded = (value) => String(value).padStart(2, "0");

/** @param {Date} date */
function dayOf(date) {
  return [date.getFullYear(), date.getMonth() + 1, date.getDate()].map(padded).join("-");
}

/**
 * The page shows the browser's time, but the API takes a time with no zone for UTC. Text that is no
 * such time goes as it is, and the API says what is wrong with it.
 * @param {string} typed @param {string} clockOfDay Stands in if only a day is typed.
 */
function withZone(typed, clockOfDay) {
  const [, day, clock = clockOfDay] =
    /^\s*(\d{4}-\d\d-\d\d)(?:[ T]+(\d?\d:\d\d(?::\d\d)?))?\s*$/i.exec(typed) ?? [];
  const local = `${day}T${clock.replace(/^\d:/, "0$&")}`;
  const east = -new Date(local).getTimezoneOffset(), minutes = Math.abs(east);
  if (Number.isNaN(east)) return typed;
  return `${local}${east < 0 ? "-" : "+"}${padded(Math.floor(minutes / 60))}:${padded(minutes % 60)}`;
}

/** @param {View} view */
export function showHistory(view) {
  const query = filterOf(view.query, "event", "headerFrom", "since", "until");
  const filtered = Object.keys(query).length > 0;
  /** @param {string} name @param {string} label @param {string} placeholder */
  const input = (name, label, placeholder) => field(label,
    h("input", { id: name, name, value: query[name], placeholder, autocapitalize: "none" }));
  const today = dayOf(new Date());
  const own = [input("headerFrom", "From in the header", "news@shop.example"),
    input("since", "Since", today), input("until", "Until", `${today} 14:05`),
    field("Event", select({ name: "event" }, EVENTS, query.event))];
  if (query.since) query.since = withZone(query.since, "00:00");
  if (query.until) query.until = withZone(query.until, "23:59");
  const inQueue = href("queue", filterOf(view.query));
  fill(view.root,
    heading("History", filtered && h("a", { href: inQueue }, "Same search in the queue")),
    filterForm(view, ...own),
    panel("Events", results(view, {
      route: "history", query, key: "events", columns: EVENT_COLUMNS,
      empty: filtered ? "No recent event matches." : "The history is empty, or turned off.",
    }), faint("newest first")));
}
