// What needs an operator now, each with the buttons that deal with it.

import { actionButton } from "./actions.js";
import { foreign, h } from "./dom.js";
import { age, count, counted, duration } from "./format.js";
import { adoptionText, dismissButton } from "./nodes.js";
import { backlogOf, isRemainder } from "./outlets.js";
import { excerpt, when } from "./parts.js";
import { pauseButton } from "./pauses.js";
import { go, href, tenantHref } from "./place.js";
import { refreshStatus } from "./status.js";

const MOST_SHOWN = 10, MOST_PROVIDERS = 3;
const MANY_DEFERRED = 5; // A few full mailboxes are no trouble with their provider.
const OVERDUE_MS = 15 * 60_000;

/** @param {string} tone @param {string} key @param {Child} text @param {Child[]} tools */
function notice(tone, key, text, ...tools) {
  return h("section", { class: `notice ${tone}`, "data-key": key },
    h("div", {}, text), h("div", { class: "tools" }, tools));
}

/** @param {string} text @param {Texts} filter */
function mailLink(text, filter) {
  return h("a", { class: "button", href: href("queue", filter) }, text);
}

/** @param {Pause} pause */
export function pausedTenantNotice({ name, since, reason, cause }) {
  return notice(cause ? "bad" : "hold", `tenant ${name}`,
    [h("b", {}, "The tenant ", h("a", { href: tenantHref(name) }, foreign(name)), " was paused ",
      cause && `for its ${cause} `, when(since)), h("p", {}, foreign(reason))],
    location.hash !== href("queue", { tenant: name }) &&
      mailLink("Look at its mail", { tenant: name }),
    pauseButton("tenant", name, true),
    actionButton("delete", { tenant: name }, go, "Delete all its mail"));
}

/** @param {Pause} pause */
function pauseNotice(pause) {
  const { kind, name, since, reason } = pause;
  if (kind === "tenant") return pausedTenantNotice(pause);
  const value = kind === "sender" && name.startsWith("@") ? `*${name}` : name;
  return notice("hold", `${kind} ${name}`,
    [h("b", {}, `The ${kind} `, foreign(name), " was paused ", when(since)),
      h("p", {}, foreign(reason))],
    mailLink("Look at its mail", { [kind]: value }),
    pauseButton(kind, name, true));
}

/** @param {Outlet} zone */
function strandedNotice(zone) {
  return notice("bad", `stranded ${zone.name}`,
    [h("b", {}, "No node runs the zone ", foreign(zone.name)),
      h("p", {}, `It has ${counted(backlogOf(zone), "recipient")} waiting.`)],
    mailLink("Look at its mail", { zone: zone.name }),
    actionButton("reroute", { zone: zone.name }, go, "Reroute its mail"));
}

/** @param {DeadNode} node */
function deadNodeNotice(node) {
  return notice("bad", `dead ${node.id}`,
    [h("b", {}, "The node ", foreign(node.id), " is dead"),
      h("p", {}, "It was last heard from ", when(node.renewed), ", on ", foreign(node.host),
        ". The node ", adoptionText(node), ".")],
    h("a", { class: "button", href: href("nodes") }, "All nodes"),
    dismissButton(node, refreshStatus));
}

/**
 * A node that has not tried the provider knows only its backlog.
 * @param {Outlet} provider
 */
function isDeferring({ backlog, counters, deferredInARow }) {
  return backlog.deferred >= MANY_DEFERRED
    && (deferredInARow >= MANY_DEFERRED || counters.delivered === 0);
}

/** @param {Outlet} provider */
function overdueMs({ backlog: { oldestDue } }) {
  return oldestDue ? age(oldestDue) : 0;
}

/** @param {Outlet} provider */
function deferringNotice({ name, backlog, deferredInARow, lastFailure }) {
  const filter = { provider: name, state: "deferred" }, tried = deferredInARow >= MANY_DEFERRED;
  return notice("warn", `deferring ${name}`, [
    h("b", {}, "The provider ", foreign(name), tried ? " is deferring mail" : " has mail waiting"),
    h("p", {}, `It has ${counted(backlog.deferred, "recipient")} `, tried
      ? `deferred, and this node's last ${count(deferredInARow)} attempts have failed.`
      : "deferred or scheduled, and this node has delivered none there since it started."),
    excerpt(lastFailure?.reply)],
  mailLink("Look at its mail", filter), actionButton("retry", filter, go, "Retry its mail"),
  pauseButton("provider", name, false));
}

/** @param {Outlet} provider */
function overdueNotice(provider) {
  const { name, backlog } = provider;
  return notice("warn", `overdue ${name}`,
    [h("b", {}, "Mail for the provider ", foreign(name), " is late"),
      h("p", {}, `It has ${counted(backlog.queued, "recipient")} queued, and the oldest has been `
        + `due for ${duration(overdueMs(provider))}.`)],
    mailLink("Look at its mail", { provider: name, state: "queued" }),
    h("a", { class: "button", href: href("providers", { name }) }, "See what limits it"));
}

/** @param {Status} status */
function providerNotices({ zones, providers }) {
  // Mail is late as a matter of course in a zone that sends nothing, and that has its own notice.
  const halted = zones.some((zone) => (zone.pause || !zone.runs) && overdueMs(zone) > OVERDUE_MS);
  const troubled = providers
    .filter((each) => !each.pause && !isRemainder(each)
      && (isDeferring(each) || (!halted && overdueMs(each) > OVERDUE_MS)))
    .sort((a, b) => backlogOf(b) - backlogOf(a));
  return [...troubled.slice(0, MOST_PROVIDERS)
    .map((each) => (isDeferring(each) ? deferringNotice : overdueNotice)(each)),
  moreNotice("warn", troubled.length - MOST_PROVIDERS, "provider", "providers")];
}

/** @param {string} tone @param {number} left @param {string} noun @param {string} path */
function moreNotice(tone, left, noun, path) {
  return left > 0 && notice(tone, `more ${noun}`, h("b", {}, `And ${counted(left, `more ${noun}`)}`),
    h("a", { class: "button", href: href(path) }, `All ${noun}s`));
}

/** @param {number} held */
function heldNotice(held) {
  return notice("hold", "held",
    [h("b", {}, `An operator holds ${counted(held, "recipient")}`),
      h("p", {}, "Held mail is not sent, and does not expire.")],
    mailLink("Look at it", { state: "held" }),
    actionButton("release", { state: "held" }, go, "Release it"));
}

/** @param {number} deferred */
function allClearNotice(deferred) {
  return notice("good", "clear", [h("b", {}, "Nothing needs attention"),
    deferred > 0 && h("p", {}, `Waiting for a later attempt: ${counted(deferred, "recipient")}.`)],
  deferred > 0 && mailLink("Look at it", { state: "deferred" }));
}

/**
 * What no operator has asked for comes first, and then the newest.
 * @param {Status} status
 */
export function notices(status) {
  const { zones, pauses, deadNodes } = status;
  /** @param {"deferred" | "held"} state */
  const total = (state) => zones.reduce((sum, { backlog }) => sum + backlog[state], 0);
  const stranded = zones.filter((zone) => zone.runs === false && backlogOf(zone) > 0);
  const sorted = [...pauses].sort((a, b) =>
    Number(Boolean(b.cause)) - Number(Boolean(a.cause)) || b.since.localeCompare(a.since));
  const pauseNotices = sorted.slice(0, MOST_SHOWN).map(pauseNotice);
  const automatic = pauseNotices.splice(0, pauses.filter(({ cause }) => cause).length);
  const all = [
    ...deadNodes.slice(0, MOST_SHOWN).map(deadNodeNotice),
    moreNotice("bad", deadNodes.length - MOST_SHOWN, "node", "nodes"),
    ...stranded.slice(0, MOST_SHOWN).map(strandedNotice), ...automatic,
    ...providerNotices(status), ...pauseNotices,
    moreNotice("hold", pauses.length - MOST_SHOWN, "pause", "zones"),
    total("held") > 0 && heldNotice(total("held"))].filter(Boolean);
  // Without the store or a count, nobody knows whether all is well.
  return all.length > 0 ? all
    : status.storeAvailable && status.counted && allClearNotice(total("deferred"));
}
