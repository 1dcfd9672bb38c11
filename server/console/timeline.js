// A message's events in order, with the facts and the conversation of each attempt.

import { foreign, h } from "./dom.js";
import { eventBadge, eventText, isAttempt } from "./events.js";
import { bytes, count, moment } from "./format.js";
import { facts, faint, when } from "./parts.js";
import { messageHref } from "./place.js";

/** @type {Texts} */
const SPEAKERS = { client: "→", server: "←" };

/** @param {Utterance[]} lines */
function conversation(lines) {
  return h("details", {}, h("summary", {}, "Conversation"),
    h("div", { class: "conversation code" }, lines.map(({ time, tnx, message }) =>
      h("div", { "data-speaker": tnx },
        faint(`+${count(time - lines[0].time)} ms`),
        h("span", { role: "img", "aria-label": tnx }, SPEAKERS[tnx] ?? "·"),
        h("span", {}, foreign(String(message).trimEnd()))))));
}

/** @param {MailEvent} event */
function tlsOf({ tls, tlsCipher, tlsAuthorized, tlsAuthorizationError, host }) {
  if (!tls) return host && "none";
  const trust = tlsAuthorized ? "verified" : tlsAuthorizationError;
  return [tls, tlsCipher, trust && `certificate ${trust}`].filter(Boolean).join(", ");
}

/** @param {MailEvent} event */
function attemptFacts(event) {
  return facts([
    ["MX", foreign([event.mx, event.host && `[${event.host}]`].filter(Boolean).join(" "))],
    ["URL", foreign(event.httpUrl)],
    ["Source", foreign(event.ip)],
    ["TLS", foreign(tlsOf(event))],
    ["Zone", foreign(event.zone)],
    ["Node", foreign(event.node)],
    ["Took", event.start !== undefined && `${count(event.start + (event.timer ?? 0))} ms`],
    ["Category", foreign(event.category)],
    ["Next attempt", event.nextattempt && moment(event.nextattempt)],
  ]);
}

/** @param {MailEvent} event */
function detailsOf(event) {
  if (event.event === "QUEUED")
    return facts([
      ["Client", foreign(event.src)], ["Interface", foreign(event.interface)],
      ["User", foreign(event.user)], ["Body", event.body !== undefined && bytes(event.body)],
      ["Node", foreign(event.node)]]);
  if (event.notice)
    return h("p", {}, h("a", { class: "code", href: messageHref(event.notice) }, event.notice));
  return [h("p", {}, foreign(eventText(event))),
    isAttempt(event) && attemptFacts(event),
    event.conversation?.length ? conversation(event.conversation) : null];
}

/** @param {MailEvent[]} events Oldest first. */
export function timeline(events) {
  return h("ol", { class: "timeline" }, events.map((event) => h("li",
    { "data-key": `${event.time} ${event.event} ${event.seq}` },
    when(event.time, moment),
    h("div", {},
      h("div", {}, eventBadge(event), " ",
        event.seq && h("b", {}, foreign(event.to ?? event.address)),
        isAttempt(event) && faint(` attempt ${event.attempt}`)),
      detailsOf(event)))));
}
