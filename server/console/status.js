// Follows GET /status for all views, and turns its counters into rates.

import { get, route, watched } from "./api.js";
import { setRelayTime } from "./format.js";
import { poll } from "./poll.js";

const POLL_MS = 3000;
const RATE_WINDOW_MS = 60_000;

const changes = new EventTarget();
/** @type {{time: number, counters: Map<string, Counters>}[]} Oldest first. */
let samples = [];
/** @type {Status | null} */
export let latest = null;
export let refreshStatus = () => {};

/** @param {Status} status */
function remember(status) {
  const time = Date.parse(status.time), counters = new Map();
  for (const zone of status.zones) counters.set(`zone ${zone.name}`, zone.counters);
  for (const each of status.providers) counters.set(`provider ${each.name}`, each.counters);
  const sameRun = status.started === latest?.started;
  samples = samples.filter((sample) => sameRun && time - sample.time <= RATE_WINDOW_MS);
  samples.push({ time, counters });
  latest = status;
  setRelayTime(status.time);
}

/** @param {AbortSignal} signal @param {(error: unknown) => void} failed */
export function followStatus(signal, failed) {
  latest = null;
  refreshStatus = poll(signal, POLL_MS, async () => {
    remember(await watched(get("status", {}, signal), failed));
    changes.dispatchEvent(new Event("status"));
  }, failed);
}

/**
 * A tenant cannot read the relay's status, and follows its own pause instead.
 * @param {AbortSignal} signal @param {string} tenant @param {(pause: Pause | null) => void} show
 * @param {(error: unknown) => void} failed
 */
export function followTenant(signal, tenant, show, failed) {
  latest = null;
  refreshStatus = poll(signal, POLL_MS, async () => {
    const standing = get(route`tenants/${tenant}/figures`, { days: "1" }, signal);
    show((await watched(standing, failed)).pause);
  }, failed);
}

/** As options for select(). */
export function runningZones() {
  return (latest?.zones ?? []).filter((zone) => zone.runs).map(({ name }) => [name]);
}

/**
 * Calls `show` with the present status, if any, and each new one.
 * @param {AbortSignal} signal @param {(status: Status) => void} show
 */
export function onStatus(signal, show) {
  const call = () => latest && show(latest);
  changes.addEventListener("status", call, { signal });
  call();
}

/**
 * Over the last minute, or as much of it as has been seen. Null until that is a second.
 * @param {string} kind @param {Outlet} outlet @param {keyof Counters} counter
 */
export function perMinute(kind, outlet, counter) {
  const ms = samples[samples.length - 1].time - samples[0].time;
  const before = samples[0].counters.get(`${kind} ${outlet.name}`)?.[counter] ?? 0;
  return ms < 1000 ? null : Math.max(0, outlet.counters[counter] - before) * 60_000 / ms;
}
