// The first page: what needs attention, the figures of the moment, and the busiest outlets.

import { get } from "./api.js";
import { notices } from "./attention.js";
import { Chart } from "./chart.js";
import { fill, h, update } from "./dom.js";
import { age, count, duration, relative } from "./format.js";
import { backlogOf, outletTable } from "./outlets.js";
import { faint, heading, loading, panel, problem, select, subtext } from "./parts.js";
import { go, href } from "./place.js";
import { poll } from "./poll.js";
import { latest, onStatus } from "./status.js";

const POLL_MS = 5000, BUSIEST = 6;
const SHORTEST_STEP_SECONDS = 5; // The rate of a step that has just begun is mostly noise.

/** @type {{name: keyof Counters, tone: string}[]} */
const FLOWS = [
  { name: "delivered", tone: "good" }, { name: "received", tone: "info" },
  { name: "deferred", tone: "warn" }, { name: "rejected", tone: "bad" },
];
/** @type {{name: "queued" | "deferred" | "held", tone: string}[]} */
const STATES = [
  { name: "queued", tone: "info" }, { name: "deferred", tone: "warn" },
  { name: "held", tone: "hold" },
];

/** @param {number[]} values */
const sum = (values) => values.reduce((total, value) => total + value, 0);

/** @param {Point[]} points @param {keyof Counters} counter */
function rate(points, counter) {
  const seconds = sum(points.map((point) => point.seconds));
  return seconds > 0 ? 60 * sum(points.map((point) => point.counts[counter])) / seconds : 0;
}

/**
 * What a figure covers.
 * @param {string | undefined} zone @param {"this node" | "all nodes"} nodes
 */
function coverage(zone, nodes) {
  return `${zone ? `zone ${zone}` : "all zones"}, ${nodes}`;
}

/**
 * @param {string} label @param {string} value @param {string} unit @param {string[]} covers
 * @param {string} target
 */
function tile(label, value, unit, covers, target) {
  return h("a", { class: "tile", href: target },
    h("span", {}, label), h("div", {}, h("b", {}, value), " ", faint(unit)),
    covers.map((line) => subtext(line)));
}

/**
 * Over the last minute, or the last step if that is longer.
 * @param {Series} series @param {string | undefined} zone
 */
function rateTiles({ points, stepSeconds }, zone) {
  const recent = points.slice(-1 - Math.ceil(60 / stepSeconds));
  const span = duration(1000 * sum(recent.map((point) => point.seconds)));
  const covers = [coverage(zone, "this node"), `over the last ${span}`];
  /** @param {string} label @param {keyof Counters} counter @param {string} event */
  const rateTile = (label, counter, event) =>
    tile(label, count(rate(recent, counter)), "/min", covers, href("history", { event, zone }));
  return [
    rateTile("Received", "received", "QUEUED"), rateTile("Delivered", "delivered", "ACCEPTED"),
    rateTile("Deferred", "deferred", "DEFERRED"), rateTile("Rejected", "rejected", "REJECTED")];
}

/** @param {Status} status @param {string | undefined} zone */
function zonesOf(status, zone) {
  return status.zones.filter(({ name }) => !zone || name === zone);
}

/** @param {Status} status @param {string | undefined} zone */
function backlogTiles(status, zone) {
  const zones = zonesOf(status, zone);
  const waits = zones.flatMap(({ backlog }) => (backlog.oldestDue ? [age(backlog.oldestDue)] : []));
  const covers = [coverage(zone, "all nodes"),
    status.counted ? `counted ${relative(status.counted)}` : "not counted yet"];
  return [
    tile("Backlog", status.counted ? count(sum(zones.map(backlogOf))) : "–", "recipients",
      covers, href("queue", { zone })),
    tile("Oldest due", waits.length > 0 ? duration(Math.max(...waits)) : "–", "",
      covers, href("queue", { zone, state: "queued" }))];
}

/**
 * It ends with the status, not with the step under way: the two are fetched at different times,
 * and the legend must agree with the tile and the tables.
 * @param {Point[]} points @param {Status} status @param {string | undefined} zone
 */
function backlogSamples(points, status, zone) {
  const now = Date.parse(status.time), zones = zonesOf(status, zone);
  const past = points.slice(0, -1).map(({ time, backlog }) =>
    ({ time: Date.parse(time), values: STATES.map(({ name }) => backlog[name]) }));
  const values = STATES.map(({ name }) => sum(zones.map(({ backlog }) => backlog[name])));
  return [...past.filter(({ time }) => time < now), { time: now, values }];
}

/** @param {View} view @param {HTMLElement} tiles Gets the rates. */
function charts({ query: { zone, span }, signal }, tiles) {
  const throughput = new Chart({ label: "Throughput per minute", lines: FLOWS }, signal);
  const backlog = new Chart({ label: "Backlog", lines: STATES, stacked: true }, signal);
  const trouble = h("div");
  /** @type {Point[]} */
  let points = [];
  const showBacklog = () => latest && backlog.show(backlogSamples(points, latest, zone));
  onStatus(signal, showBacklog);
  poll(signal, POLL_MS, async () => {
    /** @type {Series} */
    const series = await get("status/series", { zone, span }, signal);
    points = series.points;
    const steady = points.filter((point, i) => i === 0 || point.seconds >= SHORTEST_STEP_SECONDS);
    throughput.show(steady.map((point) =>
      ({ time: Date.parse(point.time), values: FLOWS.map(({ name }) => rate([point], name)) })),
    `per minute, over the last ${duration(1000 * Math.round(steady.at(-1)?.seconds ?? 0))}`);
    showBacklog();
    update(tiles, rateTiles(series, zone));
    fill(trouble);
  }, (error) => update(trouble, problem(error)));
  return [trouble, h("div", { class: "pair" },
    panel("Throughput", throughput.element,
      faint("recipients per minute: ", coverage(zone, "this node"))),
    panel("Backlog", backlog.element, faint("recipients: ", coverage(zone, "all nodes"))))];
}

/** @param {View} view @param {HTMLElement} element */
function followTrouble({ signal }, element) {
  /** @type {Listing[]} */
  let listings = [];
  const show = () => latest && update(element, notices(latest, listings));
  onStatus(signal, show);
  // The frame already says so if the relay does not answer.
  poll(signal, POLL_MS, async () => {
    listings = (await get("blacklist", {}, signal)).list;
    show();
  }, () => {});
}

/** @param {View} view */
export function showOverview(view) {
  const { zone, span } = view.query;
  const rates = h("div"), backlogs = h("div"), zones = loading(), providers = loading();
  const attention = h("div");
  const zoneChoice = select({ id: "zone", "aria-label": "Zone" }, [["", "All zones"]], zone);
  const spanChoice =
    select({ id: "span", "aria-label": "Span" }, [["", "Last hour"], ["day", "Last day"]], span);
  zoneChoice.onchange = spanChoice.onchange =
    () => go(href("", { zone: zoneChoice.value, span: spanChoice.value }));
  fill(view.root,
    heading("Overview", zoneChoice, spanChoice),
    attention,
    h("div", { class: "tiles" }, rates, backlogs),
    charts(view, rates),
    panel("Zones", zones, h("a", { href: href("zones") }, "All zones")),
    panel("Providers", providers, h("a", { href: href("providers") }, "All providers")));
  followTrouble(view, attention);
  onStatus(view.signal, (status) => {
    // The order must not depend on the choice, or the arrow keys would go round in a circle.
    const names = [...new Set(["", zone ?? "", ...status.zones.map(({ name }) => name)])].sort();
    update(zoneChoice, names.map((name) => h("option",
      { value: name, "data-key": name, selected: name === (zone ?? "") }, name || "All zones")));
    update(backlogs, backlogTiles(status, zone));
    update(zones, outletTable("zone", { ...status, zones: zonesOf(status, zone) },
      { most: BUSIEST, brief: true }));
    update(providers, outletTable("provider", status, { most: BUSIEST, brief: true }));
  });
}
