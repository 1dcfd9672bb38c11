// Zones and providers, the two kinds of outlet that GET /status describes alike.

import { fill, foreign, h, update } from "./dom.js";
import { age, count, counted, duration } from "./format.js";
import { badge, excerpt, faint, figure, heading, loading, panel, subtext, table, when }
  from "./parts.js";
import { pauseButton, pauseByNameButtons, pauseTable } from "./pauses.js";
import { href, messageHref } from "./place.js";
import { siteTable } from "./sites.js";
import { latest, onStatus, perMinute } from "./status.js";

const MOST_SHOWN = 100;

/** @param {Outlet} outlet */
export function backlogOf({ backlog }) {
  return backlog.queued + backlog.deferred + backlog.held;
}

/**
 * A name in parentheses stands for a remainder, such as "(others)".
 * @param {Outlet} outlet
 */
export function isRemainder({ name }) {
  return name.startsWith("(");
}

/** @param {string} kind @param {Outlet} outlet @param {string} [state] */
function mailHref(kind, { name }, state) {
  return name === "(others)" ? undefined : href("queue", { [kind]: name, state });
}

/** @param {Limits} limits */
function limitLines(limits) {
  const { connections, messagesPerMinute, messagesPerConnection, connectionsPerMinute } = limits;
  const lines = [
    connections && counted(connections, "connection"),
    messagesPerMinute && `${count(messagesPerMinute)} messages/min`,
    connectionsPerMinute && `${count(connectionsPerMinute)} connections/min`,
    messagesPerConnection && `${count(messagesPerConnection)} per connection`,
  ].filter(Boolean);
  return lines.length > 0 ? lines.map((line) => h("div", {}, line)) : faint("none");
}

/** @param {string} kind @param {Outlet} outlet @param {Gate[]} shaping */
function conditionOf(kind, outlet, shaping) {
  const gates = shaping.filter((gate) => gate.kind === kind && gate.name === outlet.name);
  if (outlet.pause) return "paused";
  if (outlet.runs === false) return "not run";
  if (gates.some((gate) => gate.slowedToPerMinute)) return "slowed";
  return gates.some((gate) => gate.holdsMail) ? "limited" : null;
}

/** @param {string} kind @param {Outlet} outlet @param {Gate[]} shaping */
function nameCell(kind, outlet, shaping) {
  const condition = conditionOf(kind, outlet, shaping), name = foreign(outlet.name);
  const target = kind === "zone" ? href("", { zone: outlet.name }) : mailHref(kind, outlet);
  return [h("b", {}, target ? h("a", { href: target }, name) : name),
    condition && [" ", badge(condition)],
    outlet.runs && !outlet.runsHere && subtext("runs on other nodes")];
}

/** @param {Outlet} outlet @param {boolean} brief */
function failureCell({ lastFailure: failure }, brief) {
  if (!failure) return null;
  const link = h("a", { href: messageHref(failure.id) }, when(failure.time));
  return brief
    ? h("div", { class: "one-line", title: failure.reply }, link, " ", foreign(failure.reply))
    : [excerpt(failure.reply), subtext(link, " · ", foreign(failure.domain))];
}

/** @param {string} kind @param {Status} status @param {boolean} brief */
function outletColumns(kind, status, brief) {
  /** @param {string} title @param {keyof Counters} counter @returns {Column<Outlet>} */
  const rate = (title, counter) =>
    ({ title, kind: "number", cell: (outlet) => figure(perMinute(kind, outlet, counter)) });
  /**
   * @param {string} title @param {"queued" | "deferred" | "held"} state @returns {Column<Outlet>}
   */
  const waiting = (title, state) => ({ title, kind: "number", cell: (outlet) =>
    figure(outlet.backlog[state], mailHref(kind, outlet, state)) });
  /** @type {Column<Outlet>[]} */
  const columns = [
    { title: "Name", kind: "name", cell: (outlet) => nameCell(kind, outlet, status.shaping) },
    rate("Delivered /min", "delivered"), rate("Deferred /min", "deferred"),
    rate("Rejected /min", "rejected"),
    waiting("Queued", "queued"), waiting("Deferred", "deferred"), waiting("Held", "held"),
    { title: "Oldest due", kind: "number", cell: ({ backlog: { oldestDue } }) =>
      (oldestDue ? duration(age(oldestDue)) : faint("–")) },
    { title: "Limits", kind: "nowrap", cell: ({ limits, sending }) =>
      [limitLines(limits), sending ? subtext(`${count(sending)} sending`) : null] },
    { title: "Last failure", kind: "wide", cell: (outlet) => failureCell(outlet, brief) },
    { title: "", kind: "buttons", cell: (outlet) =>
      !isRemainder(outlet) && pauseButton(kind, outlet.name, outlet.pause !== null) },
  ];
  return columns.filter(({ title }) => !brief || title !== "Limits");
}

/**
 * The largest backlog comes first.
 * @param {string} kind @param {Status} status
 * @param {{most?: number, brief?: boolean, containing?: string}} options
 */
export function outletTable(kind, status, { most = MOST_SHOWN, brief = false, containing = "" }) {
  const outlets = (kind === "zone" ? status.zones : status.providers)
    .filter(({ name }) => name.toLowerCase().includes(containing.toLowerCase()))
    .sort((a, b) => backlogOf(b) - backlogOf(a) || b.counters.delivered - a.counters.delivered);
  return [
    table(outletColumns(kind, status, brief), outlets.slice(0, most),
      containing ? `No ${kind} has such a name.` : "No mail has been tried since the start."),
    outlets.length > 0 && h("p", { class: "footer" },
      outlets.length > most && `The busiest ${most} of ${count(outlets.length)}. `,
      kind === "provider" && "All zones together. ",
      "Rates and failures are this node's. Waiting mail is that of all nodes. ",
      "Rates cover the last minute, or as much of it as this page has seen.")];
}

/** @type {Column<Gate>[]} */
const GATE_COLUMNS = [
  { title: "Provider or domain", kind: "name", cell: (gate) =>
    [h("b", {}, foreign(gate.name)), " ", faint(gate.kind)] },
  { title: "Source address", kind: "nowrap", cell: (gate) => gate.source ?? faint("any") },
  { title: "Open connections", kind: "number", cell: (gate) => figure(gate.connections) },
  { title: "Limits", kind: "nowrap", cell: (gate) => limitLines(gate.limits) },
  { title: "Now", kind: "wide", cell: ({ slowedToPerMinute: rate, holdsMail }) => [
    rate && h("div", {}, badge("slowed"), ` to ${count(rate)} messages/min by its replies`),
    holdsMail && h("div", {}, badge("limited"), " Mail waits for this limit")] },
];

/**
 * Those that hold mail back come first.
 * @param {Gate[]} shaping @param {string} containing
 */
function gateTable(shaping, containing) {
  /** @param {Gate} gate */
  const weight = (gate) => Number(gate.holdsMail) + Number(gate.slowedToPerMinute !== null);
  const gates = shaping.filter(({ name }) => name.toLowerCase().includes(containing.toLowerCase()))
    .sort((a, b) => weight(b) - weight(a) || a.name.localeCompare(b.name));
  return table(GATE_COLUMNS, gates.slice(0, MOST_SHOWN), "No limit applies to any mail just now.");
}

/** @param {View} view */
export function showZones({ root, signal }) {
  const zones = loading(), pauses = loading();
  fill(root, heading("Zones"), h("section", { class: "panel" }, zones),
    panel("Pauses", pauses, pauseByNameButtons()));
  onStatus(signal, (status) => {
    update(zones, outletTable("zone", status, {}));
    update(pauses, pauseTable(status.pauses));
  });
}

/** @param {View} view */
export function showProviders({ root, query, signal }) {
  const providers = loading(), sites = loading(), gates = loading(), pauses = loading();
  const name = h("input",
    { type: "search", value: query.name, placeholder: "Filter by name", "aria-label": "Name" });
  /** @param {Status} status */
  const show = (status) => {
    update(providers, outletTable("provider", status, { containing: name.value }));
    update(sites, siteTable(status.sites, name.value));
    update(gates, gateTable(status.shaping, name.value));
    update(pauses, pauseTable(status.pauses));
  };
  name.oninput = () => {
    history.replaceState(null, "", href("providers", { name: name.value }));
    if (latest) show(latest);
  };
  fill(root, heading("Providers", name), h("section", { class: "panel" }, providers),
    panel("Sites", sites,
      faint("a site is one set of a provider's MX hosts, and its window is how many connections "
        + "this node may have there now")),
    panel("Limits in force", gates, faint("this node's, for each source address")),
    panel("Pauses", pauses, pauseByNameButtons()));
  onStatus(signal, show);
}
