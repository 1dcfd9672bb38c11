// Sites: the connections to each set of MX hosts, and what bounds them.

import { foreign, h } from "./dom.js";
import { count, counted } from "./format.js";
import { faint, figure, subtext, table } from "./parts.js";

const MOST_SHOWN = 100;

/** @type {Column<Site>[]} */
const COLUMNS = [
  { title: "Site", kind: "name", cell: ({ name, provider }) =>
    [h("b", {}, foreign(name)), provider !== name && subtext("provider ", foreign(provider))] },
  { title: "Zone", kind: "nowrap", cell: ({ zone, source }) =>
    [foreign(zone), source && subtext("from ", source)] },
  { title: "Connections", kind: "number", cell: (site) => figure(site.connections) },
  { title: "Window", kind: "number", cell: (site) => figure(site.window) },
  { title: "Round trip", kind: "number", cell: ({ roundTripMs }) =>
    (roundTripMs === null ? faint("–") : `${count(roundTripMs)} ms`) },
  { title: "Messages per connection", kind: "number", cell: (site) =>
    figure(site.messagesPerConnection) },
  { title: "Bound by", kind: "wide", cell: (site) => site.boundText ?? faint("nothing") },
];

/**
 * The relay lists the busiest first.
 * @param {Site[]} all @param {string} containing A part of the site's or its provider's name.
 */
export function siteTable(all, containing) {
  const sites = all.filter(({ name, provider }) =>
    `${name} ${provider}`.toLowerCase().includes(containing.toLowerCase()));
  return [
    table(COLUMNS, sites.slice(0, MOST_SHOWN),
      containing ? "No site in use has such a name." : "No site is in use just now."),
    sites.length > MOST_SHOWN && h("p", { class: "footer" }, `The busiest ${MOST_SHOWN}.`)];
}

/**
 * The same in one line, for a message that waits for the site.
 * @param {Site} site
 */
export function siteSummary({ name, connections, window, roundTripMs, messagesPerConnection }) {
  return subtext("site ", foreign(name),
    ` · ${counted(connections, "connection")} in a window of ${count(window)}`,
    roundTripMs !== null && ` · round trip ${count(roundTripMs)} ms`
      + ` · ${counted(messagesPerConnection, "message")} per connection`);
}
