// The pieces that views are made of. parts.css styles them.

import { ApiError, session } from "./api.js";
import { fill, foreign, form, h } from "./dom.js";
import { count, moment, relative } from "./format.js";
import { go, href, hrefWith, tenantHref } from "./place.js";

/** @param {Child} title @param {Child[]} tools */
export function heading(title, ...tools) {
  return h("div", { class: "heading" }, h("h1", {}, title), h("div", { class: "tools" }, tools));
}

/** @param {Child} title @param {Child} body @param {Child[]} tools */
export function panel(title, body, ...tools) {
  return h("section", { class: "panel" },
    h("div", { class: "heading" }, h("h2", {}, title), h("div", { class: "tools" }, tools)), body);
}

/**
 * Stands where there is nothing to show, or not yet.
 * @param {Child[]} text
 */
export function placeholder(...text) {
  return h("p", { class: "placeholder" }, text);
}

export function loading() {
  return h("div", {}, placeholder("Loading…"));
}

/**
 * Anything but an ApiError is a bug, and is thrown on.
 * @param {unknown} error
 */
export function problem(error) {
  if (!(error instanceof ApiError)) throw error;
  return h("p", { class: error.status === 202 ? "pending" : "problem", role: "alert" }, foreign(error.message));
}

/** @param {Child[]} text */
export function faint(...text) {
  return h("span", { class: "faint" }, text);
}

/**
 * A line of lesser text, under a cell's main one.
 * @param {Child[]} text
 */
export function subtext(...text) {
  return h("div", { class: "subtext" }, text);
}

/**
 * Cut to two lines, with the whole as a tooltip.
 * @param {string | null | undefined} text
 */
export function excerpt(text) {
  return text && h("div", { class: "excerpt", title: text }, foreign(text));
}

/** @type {Texts} */
const TONES = {
  delivered: "good", live: "good",
  queued: "info", sending: "info", adopting: "info",
  deferred: "warn", postponed: "warn", slowed: "warn", limited: "warn", foreign: "warn",
  rejected: "bad", bounced: "bad", "bounced later": "bad", complained: "bad", unsubscribed: "warn",
  refused: "bad", discarded: "bad", lapsed: "bad", dead: "bad", "not run": "bad",
  held: "hold", paused: "hold",
  verified: "good", active: "good", pending: "info", "new key pending": "info",
  "not verified": "warn", "record missing": "bad",
};

/** @param {string} state */
export function badge(state) {
  return h("span", { class: `badge ${TONES[state] ?? ""}` }, state);
}

/**
 * Zero is faint, and leads nowhere.
 * @param {number | null} value @param {string} [href]
 */
export function figure(value, href) {
  if (!value) return faint(value === null ? "–" : "0");
  return href ? h("a", { href }, count(value)) : count(value);
}

/**
 * "5 min ago", or what `say` makes of it.
 * @param {string} time
 */
export function when(time, say = relative) {
  return h("time", { datetime: time, title: `${moment(time)} (${time})` }, say(time));
}

/**
 * A button for something that a read-only token may not do.
 * @param {string} text @param {() => unknown} onclick @param {Record<string, unknown>} more
 */
export function command(text, onclick, more = {}) {
  const refusal = session.mayChange ? {} : { disabled: true, title: "This token may only read" };
  return h("button", { type: "button", onclick, ...more, ...refusal }, text);
}

/** @param {string} label @param {HTMLElement} control */
export function field(label, control) {
  return h("label", { class: "field" }, h("span", {}, label), control);
}

/**
 * Options are pairs of value and text. One is added if none has the chosen value.
 * @param {Record<string, unknown>} attributes @param {string[][]} options
 */
export function select(attributes, options, chosen = options[0]?.[0] ?? "") {
  const all = options.some(([value]) => value === chosen) ? options : [...options, [chosen]];
  return h("select", attributes, all.map(([value, text]) =>
    h("option", { value, selected: value === chosen }, text ?? value)));
}

/**
 * Those without a value are left out.
 * @param {[string, Child][]} pairs
 */
export function facts(pairs) {
  return h("dl", { class: "facts" }, pairs.filter(([, value]) => value).map(([name, value]) =>
    h("div", {}, h("dt", {}, name), h("dd", {}, value))));
}

// The fields that tell the API's objects of one kind apart.
const IDENTITY = ["kind", "name", "id", "seq", "zone", "source", "selector", "date"];

/** @param {any} item */
const identityOf = (item) => JSON.stringify(IDENTITY.map((key) => item[key]));

/**
 * On a narrow screen each row becomes a card, whose cells are labelled by `data-title`.
 * @template T
 * @param {Column<T>[]} columns @param {T[]} items @param {Child} [empty]
 */
export function table(columns, items, empty) {
  if (items.length === 0) return placeholder(empty);
  return h("div", { class: "table" }, h("table", {},
    h("thead", {}, h("tr", {}, columns.map(({ title, kind }) =>
      h("th", { scope: "col", class: kind }, title)))),
    h("tbody", {}, items.map((item) => h("tr", { "data-key": identityOf(item) },
      columns.map(({ title, kind, cell }) =>
        h("td", { class: kind, "data-title": title }, cell(item))))))));
}

/**
 * Nothing for the operator's own mail, or for a tenant that looks at its own.
 * @param {string | null | undefined} name
 */
export function tenantLink(name, before = "") {
  return name && !session.tenant && [before, h("a", { href: tenantHref(name) }, foreign(name))];
}

/**
 * Each leads to the mail with that tag.
 * @param {string[] | undefined} tags @param {"queue" | "history"} path
 */
export function tagLinks(tags, path) {
  return Array.isArray(tags) && tags.length > 0 && h("div", { class: "tags" },
    tags.map((tag) => h("a", { href: href(path, { tag }), title: "A tag" }, foreign(tag))));
}

/** @param {string} name */
export function nameInput(name) {
  return h("input", { name, required: true, pattern: ".*\\S.*", autocapitalize: "none" });
}

/** @param {string} label @param {string} name */
export function checkbox(label, name, checked = false) {
  return h("label", { class: "check" }, h("input", { type: "checkbox", name, checked }), label);
}

/**
 * Leads to the first page of the view, with the text as `key` in its query.
 * @param {View} view @param {string} key @param {string} label
 */
export function searchForm(view, key, label) {
  return form({ class: "tools", role: "search" },
    (values) => go(hrefWith(view, { [key]: values[key], cursor: null })),
    h("input", { id: key, name: key, type: "search", value: view.query[key], placeholder: label,
      "aria-label": label, autocapitalize: "none" }),
    h("button", {}, "Search"));
}

/**
 * Links that set `key` in the view's query. Options are pairs of value and text.
 * @param {View} view @param {string} key @param {string} label @param {string[][]} options
 */
export function choices(view, key, label, options) {
  const chosen = view.query[key] ?? options[0][0];
  return h("div", { class: "choices", role: "group", "aria-label": label },
    options.map(([value, text]) => h("a", { id: `${key}-${value}`, class: "button",
      href: hrefWith(view, { [key]: value }), "aria-current": value === chosen && "true" }, text)));
}

/**
 * Where the browser allows no copying, as over plain HTTP, the button only selects the text.
 * @param {string} text @param {string} what
 */
export function copyable(text, what) {
  /** @param {{currentTarget: HTMLElement}} event */
  const onclick = async ({ currentTarget: button }) => {
    getSelection()?.selectAllChildren(/** @type {Node} */ (button.previousSibling));
    const copied = await navigator.clipboard?.writeText(text).then(() => true, () => false);
    fill(button, copied ? "Copied" : "Selected");
  };
  return h("div", { class: "copyable" }, h("span", { class: "code" }, text),
    h("button", { type: "button", "aria-label": `Copy ${what}`, onclick }, "Copy"));
}
