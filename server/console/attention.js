// What needs an operator now, each with the buttons that deal with it.

import { actionButton } from "./actions.js";
import { foreign, h } from "./dom.js";
import { age, count, counted, duration } from "./format.js";
import { adoptionText, dismissButton } from "./nodes.js";
import { backlogOf, isRemainder } from "./outlets.js";
import { excerpt, when } from "./parts.js";
import { pauseButton } from "./pauses.js";
import { go, href, messageHref, tenantHref } from "./place.js";
import { refreshStatus } from "./status.js";

const MOST_SHOWN = 10, MOST_PROVIDERS = 3;
const MANY_DEFERRED = 5; // A few full mailboxes are no trouble with their provider.
const MANY_FAILED = 20;
const OVERDUE_MS = 15 * 60_000, RECENT_MS = 15 * 60_000;

/** @param {string} tone @param {string} key @param {Child} text @param {Child[]} tools */
function notice(tone, key, text, ...tools) {
  return h("section", { class: `notice ${tone}`, "data-key": key },
    h("div", {}, text), h("div", { class: "tools" }, tools));
}

/** @param {string} text @param {Texts} filter */
function mailLink(text, filter) {
  const target = href("queue", filter);
  return location.hash !== target && h("a", { class: "button", href: target }, text);
}

/** @param {Pause} pause */
export function pausedTenantNotice({ name, since, reason, cause }) {
  return notice(cause ? "bad" : "hold", `tenant ${name}`,
    [h("b", {}, "The tenant ", h("a", { href: tenantHref(name) }, foreign(name)), " was paused ",
      cause && `for its ${cause} `, when(since)), h("p", {}, foreign(reason))],
    mailLink("Look at its mail", { tenant: name }),
    pauseButton("tenant", name, true),
    actionButton("delete", { tenant: name }, go, "Delete all its mail"));
}

/** @param {Pause} pause */
export function pauseNotice(pause) {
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

/** @param {Status} status */
function shortageNotice({ node, shortage }) {
  return notice("bad", "shortage",
    [h("b", {}, "The node ", foreign(node), " holds mail up"),
      h("p", {}, `${shortage}.`)],
    mailLink("Look at the queue", {}));
}

/** @param {Status} status */
function redisNotice({ node }) {
  return notice("warn", "redis",
    [h("b", {}, "The node ", foreign(node), " cannot reach Redis"),
      h("p", {}, "Until it can, it keeps to an equal share of each limit, and plugins that need "
        + "Redis may defer mail.")],
    h("a", { class: "button", href: href("nodes") }, "All nodes"));
}

/** @param {FailingWebhook} webhook */
function webhookNotice({ name, backlog, oldest, failure }) {
  return notice("warn", `webhook ${name}`,
    [h("b", {}, "Events cannot be posted to ", foreign(name)),
      h("p", {}, `It has ${counted(backlog, "event")} waiting, of which the first came `,
        when(oldest), ". They follow as soon as it answers."),
      excerpt(failure)]);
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
function isDeferring({ backlog, counters, failedInARow }) {
  return backlog.deferred >= MANY_DEFERRED
    && (failedInARow >= MANY_DEFERRED || counters.delivered === 0);
}

/** @param {Outlet} provider */
function overdueMs({ backlog: { oldestDue } }) {
  return oldestDue ? age(oldestDue) : 0;
}

/** @param {Outlet} provider */
function deferringNotice({ name, backlog, failedInARow, lastFailure }) {
  const filter = { provider: name, state: "deferred" }, tried = failedInARow >= MANY_DEFERRED;
  return notice("warn", `deferring ${name}`, [
    h("b", {}, "The provider ", foreign(name), tried ? " is deferring mail" : " has mail waiting"),
    h("p", {}, `It has ${counted(backlog.deferred, "recipient")} `, tried
      ? `deferred, and this node's last ${count(failedInARow)} attempts have failed.`
      : "deferred or scheduled, and this node has delivered none there since it started."),
    excerpt(lastFailure?.reply)],
  mailLink("Look at its mail", filter), actionButton("retry", filter, go, "Retry its mail"),
  pauseButton("provider", name, false));
}

/** @param {Outlet} provider */
function rejectingNotice({ name, failedInARow, lastFailure }) {
  return notice("bad", `rejecting ${name}`,
    [h("b", {}, "The provider ", foreign(name), " is rejecting mail"),
      h("p", {}, `This node's last ${count(failedInARow)} attempts have failed.`),
      excerpt(lastFailure?.reply)],
    h("a", { class: "button", href: href("history", { event: "REJECTED" }) }, "Look at the replies"),
    pauseButton("provider", name, false));
}

/** @param {Outlet} provider @param {number} rate */
function slowedNotice({ name, backlog }, rate) {
  return notice("warn", `slowed ${name}`,
    [h("b", {}, "The provider ", foreign(name), " has asked for a lower rate"),
      h("p", {}, `It has ${counted(backlog.queued, "recipient")} queued, and gets `
        + `${count(rate)} messages a minute. The rate rises again by itself.`)],
    mailLink("Look at its mail", { provider: name }),
    h("a", { class: "button", href: href("providers", { name }) }, "See what limits it"));
}

/** @param {Outlet} provider @param {Pause[]} pauses */
function overdueNotice(provider, pauses) {
  const { name, backlog } = provider;
  return notice("warn", `overdue ${name}`,
    [h("b", {}, "Mail for the provider ", foreign(name), " is late"),
      h("p", {}, `It has ${counted(backlog.queued, "recipient")} queued, and the oldest has been `
        + `due for ${duration(overdueMs(provider))}.`,
      pauses.length > 0 && " A pause may be the cause.")],
    mailLink("Look at its mail", { provider: name, state: "queued" }),
    h("a", { class: "button", href: href("providers", { name }) }, "See what limits it"));
}

/**
 * The worst that is wrong with it, if anything is.
 * @param {Outlet} provider @param {Status} status
 */
function providerNotice(provider, { zones, shaping, pauses }) {
  const { name, failedInARow, lastFailure } = provider;
  if (failedInARow >= MANY_FAILED && lastFailure?.reply.startsWith("5")
    && age(lastFailure.time) < RECENT_MS) return rejectingNotice(provider);
  if (isDeferring(provider)) return deferringNotice(provider);
  const slowed = shaping.find((gate) =>
    gate.kind === "provider" && gate.name === name && gate.holdsMail && gate.slowedToPerMinute);
  if (slowed?.slowedToPerMinute) return slowedNotice(provider, slowed.slowedToPerMinute);
  // Mail is late as a matter of course in a zone that sends nothing, and that has its own notice.
  const halted = zones.some((zone) => (zone.pause || !zone.runs) && overdueMs(zone) > OVERDUE_MS);
  return !halted && overdueMs(provider) > OVERDUE_MS && overdueNotice(provider, pauses);
}

/** @param {Status} status */
function providerNotices(status) {
  const all = status.providers.filter((each) => !each.pause && !isRemainder(each))
    .sort((a, b) => backlogOf(b) - backlogOf(a))
    .map((each) => providerNotice(each, status)).filter(Boolean);
  return [...all.slice(0, MOST_PROVIDERS),
    moreNotice("warn", all.length - MOST_PROVIDERS, "provider", "providers")];
}

/** @param {Listing[]} listings */
function listingNotice([first, ...others]) {
  return notice("bad", "listed",
    [h("b", {}, foreign(first.domain), " refuses the source address ", foreign(first.address),
      " as blocklisted"),
    excerpt(first.response),
    others.length > 0 && h("p", {}, `And ${counted(others.length, "more such refusal")}.`)],
    h("a", { class: "button", href: messageHref(first.id) }, "Look at the conversation"),
    mailLink("Look at its mail", { domain: first.domain }));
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
 * @param {Status} status @param {Listing[]} listings
 */
export function notices(status, listings) {
  const { zones, pauses, deadNodes } = status;
  /** @param {"deferred" | "held"} state */
  const total = (state) => zones.reduce((sum, { backlog }) => sum + backlog[state], 0);
  const stranded = zones.filter((zone) => zone.runs === false && backlogOf(zone) > 0);
  const sorted = [...pauses].sort((a, b) =>
    Number(Boolean(b.cause)) - Number(Boolean(a.cause)) || b.since.localeCompare(a.since));
  const pauseNotices = sorted.slice(0, MOST_SHOWN).map(pauseNotice);
  const automatic = pauseNotices.splice(0, pauses.filter(({ cause }) => cause).length);
  const all = [
    status.shortage && shortageNotice(status),
    ...deadNodes.slice(0, MOST_SHOWN).map(deadNodeNotice),
    moreNotice("bad", deadNodes.length - MOST_SHOWN, "node", "nodes"),
    ...stranded.slice(0, MOST_SHOWN).map(strandedNotice), ...automatic,
    listings.length > 0 && listingNotice(listings),
    status.redisAway && redisNotice(status),
    ...status.failingWebhooks.slice(0, MOST_SHOWN).map(webhookNotice),
    ...providerNotices(status), ...pauseNotices,
    moreNotice("hold", pauses.length - MOST_SHOWN, "pause", "zones"),
    total("held") > 0 && heldNotice(total("held"))].filter(Boolean);
  // Without the store or a count, nobody knows whether all is well.
  return all.length > 0 ? all
    : status.storeAvailable && status.counted && allClearNotice(total("deferred"));
}
