// What needs an operator now, each with the buttons that deal with it.

import { actionButton } from "./actions.js";
import { foreign, h } from "./dom.js";
import { counted } from "./format.js";
import { backlogOf } from "./outlets.js";
import { when } from "./parts.js";
import { pauseButton } from "./pauses.js";
import { go, href, tenantHref } from "./place.js";

const MOST_SHOWN = 10;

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
    kind !== "provider" && mailLink("Look at its mail", { [kind]: value }),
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

/**
 * What no operator has asked for comes first, and then the newest.
 * @param {Status} status
 */
export function notices({ zones, pauses }) {
  const stranded = zones.filter((zone) => zone.runs === false && backlogOf(zone) > 0);
  const sorted = [...pauses].sort((a, b) =>
    Number(Boolean(b.cause)) - Number(Boolean(a.cause)) || b.since.localeCompare(a.since));
  return [stranded.slice(0, MOST_SHOWN).map(strandedNotice),
    sorted.slice(0, MOST_SHOWN).map(pauseNotice),
    pauses.length > MOST_SHOWN &&
      notice("hold", "more", h("b", {}, `And ${counted(pauses.length - MOST_SHOWN, "more pause")}`),
        h("a", { class: "button", href: href("zones") }, "All pauses"))];
}
