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

/** @param {View} view */
export function showHistory(view) {
  const query = filterOf(view.query, "event"), filtered = Object.keys(query).length > 0;
  const inQueue = href("queue", filterOf(view.query));
  fill(view.root,
    heading("History", filtered && h("a", { href: inQueue }, "Same search in the queue")),
    filterForm(view, field("Event", select({ name: "event" }, EVENTS, query.event))),
    panel("Events", results(view, {
      route: "history", query, key: "events", columns: EVENT_COLUMNS,
      empty: filtered ? "No recent event matches." : "The history is empty, or turned off.",
    }), faint("newest first")));
}
