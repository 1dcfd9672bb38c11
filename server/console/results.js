// One page of a list that the API gives by cursor. The cursor is in the URL, so a list of any
// length costs the browser one page, and Back goes to the page before.

import { get } from "./api.js";
import { h, update } from "./dom.js";
import { count } from "./format.js";
import { loading, problem, table } from "./parts.js";
import { go, hrefWith } from "./place.js";

const PAGE = 100;

/**
 * @template T
 * @typedef {object} Source
 * @property {string} route
 * @property {Texts} [query]
 * @property {string} key Where an answer has its items.
 * @property {Column<T>[]} columns
 * @property {Child} empty
 * @property {number} [sample] Shows only so many, and no links to more.
 * @property {() => void} [foundNone]
 * @property {boolean} [whole] The route has no pages.
 */

/** @param {View} view @param {string | null} cursor */
function pageLinks(view, cursor) {
  return [
    view.query.cursor && h("a", { class: "button", href: hrefWith(view, { cursor: null }) },
      "First page"),
    cursor && h("a", { class: "button", href: hrefWith(view, { cursor }) }, "Next page")];
}

/**
 * An answer may be short and yet have a cursor, so this asks until the page is full or it is told
 * to stop.
 * @template T
 * @param {View} view @param {Source<T>} source @param {HTMLElement} element
 */
async function gather(view, source, element) {
  const { route, query, key, columns, empty, whole, sample, foundNone } = source;
  const size = sample ?? PAGE;
  /** @type {T[]} */
  const items = [];
  let cursor = view.query.cursor ?? null, examined = 0, stopped = false, searching = true;
  const stop = h("button", { onclick: () => (stopped = true) }, "Stop");
  while (searching) {
    const limit = whole ? null : String(size - items.length);
    const answer = await get(route, { ...query, limit, cursor }, view.signal);
    items.push(...answer[key]);
    examined += answer.examined ?? 0;
    cursor = answer.cursor;
    searching = Boolean(cursor) && items.length < size && !stopped;
    update(element, table(columns, items, cursor ? "Nothing so far." : empty),
      (items.length > 0 || cursor || view.query.cursor) && h("div", { class: "footer" },
        h("span", { role: "status" }, searching && "Searching: ", `${count(items.length)} shown`,
          examined > items.length && `, ${count(examined)} examined`),
        h("div", { class: "tools" }, searching && stop,
          !searching && (sample ? cursor && "There may be more." : pageLinks(view, cursor)))));
  }
  if (items.length === 0 && !cursor) foundNone?.();
}

/** @template T @param {View} view @param {Source<T>} source */
export function results(view, source) {
  const element = loading();
  gather(view, source, element).catch((error) => {
    if (view.signal.aborted) return;
    update(element, problem(error),
      h("div", { class: "footer" }, h("button", { onclick: () => go() }, "Try again")));
  });
  return element;
}
