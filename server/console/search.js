// What the search box finds: waiting and finished mail, for whatever was pasted into it.

import { fill, foreign, h } from "./dom.js";
import { EVENT_COLUMNS } from "./history.js";
import { heading, panel, placeholder } from "./parts.js";
import { href, messageHref } from "./place.js";
import { ROW_COLUMNS } from "./queue.js";
import { results } from "./results.js";

const MOST_SHOWN = 25;

// An id as logs and replies have it: "id=ID", "queued as ID", or "ID.001" for one recipient.
const QUEUE_ID = /(?:^|[\s=(<["'])([0-9a-f]{18})(?:\.([0-9a-f]{3,}))?(?:$|[\s,;:)>\]"']|\.$)/i;

/** @type {Texts} */
const WORDS = { recipient: "to", messageId: "with the Message-ID", domain: "to the domain",
  subject: "whose subject has", headerFrom: "from" };

/**
 * The filters that the text may stand for. An address and a Message-ID look alike.
 * @param {string} text @returns {[string, string][]}
 */
function readingsOf(text) {
  const [, label = "", rest = ""] =
    /^(message-id\s*[:=]|mailto:|(?:to|from)\s*[:=])?\s*(.*)/is.exec(text) ?? [];
  const [, name = "", bracketed] = /^(.*)<\s*([^<>]+?)\s*>/s.exec(rest) ?? [];
  const bare = (bracketed ?? rest).replace(/^mailto:|[\s,;.]+$/gi, "")
    .replace(/^(["'])(.*)\1$/, "$2");
  if (/^message-id/i.test(label)) return [["messageId", bare]];
  if (/^from/i.test(label)) return [["headerFrom", bare]];
  if (/^@?[^\s@]+\.[^\s@]+$/.test(bare)) return [["domain", bare.replace(/^@/, "")]];
  if (!bare.includes("@")) return [bracketed && !name ? ["messageId", bare] : ["subject", text]];
  const keys = label ? [] : name.trim() ? ["headerFrom"] : ["headerFrom", "messageId"];
  return ["recipient", ...keys].map((key) => [key, bare]);
}

/**
 * Where the search box leads.
 * @param {string} typed
 */
export function searchHref(typed) {
  const text = typed.replace(/[\u200b\u200e\u200f\u202a-\u202e\ufeff]/g, "").trim();
  const [, id, seq] = QUEUE_ID.exec(text) ?? [];
  return id ? messageHref(id.toLowerCase(), { seq }) : href("search", { text });
}

/** @param {View} view */
export function showSearch(view) {
  const { text = "" } = view.query, readings = readingsOf(text).filter(([, value]) => value);
  // Other programs give their mail ids of other shapes.
  if (/^[\w-]+$/.test(text)) readings.push(["id", text]);
  const nothing = placeholder("Neither the queue nor the recent history has such mail.");
  let open = 0;
  /**
   * @template T
   * @param {string} title @param {string} path @param {[string, string]} reading
   * @param {{route: string, key: string, columns: Column<T>[]}} source
   */
  const section = (title, path, [key, value], source) => {
    const query = { [key]: value };
    open++;
    const foundNone = () => {
      element.remove();
      nothing.hidden = --open > 0;
    };
    const element = panel([`${title} ${WORDS[key] ?? "with the id"} `, foreign(value)],
      results(view, { ...source, query, empty: "", sample: MOST_SHOWN, foundNone }),
      h("a", { href: href(path, query) }, `Open in the ${path}`));
    return element;
  };
  fill(view.root, heading("Search"), nothing, readings.map((reading) => [
    reading[0] !== "headerFrom" && section("Waiting mail", "queue", reading,
      { route: "queue/messages", key: "rows", columns: ROW_COLUMNS }),
    section("History of mail", "history", reading,
      { route: "history", key: "events", columns: EVENT_COLUMNS })]));
  nothing.hidden = open > 0;
}
