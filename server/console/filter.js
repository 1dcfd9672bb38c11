// The filters that the queue, the history and the actions share (docs/reference/api.md).

import { session } from "./api.js";
import { foreign, form, h } from "./dom.js";
import { facts, field } from "./parts.js";
import { go, href } from "./place.js";

/** Key, label and example. */
const FIELDS = [
  ["sender", "Sender", "*@shop.example"], ["recipient", "Recipient", "bob@example.net"],
  ["domain", "Domain", "example.net"], ["tenant", "Tenant"], ["user", "User"], ["zone", "Zone"],
  ["tag", "Tag"], ["subject", "Subject has"], ["reply", "Reply has", "4.7.0"],
  ["olderThan", "Older than", "2h"], ["newerThan", "Newer than", "30m"],
  ["messageId", "Message-ID"], ["id", "Queue id"], ["seq", "Recipient no.", "001"],
];

/** A tenant sees only its own mail, and cannot name another. */
function openFields() {
  return FIELDS.filter(([key]) => key !== "tenant" || !session.tenant);
}

/**
 * The shared filters in a view's query, and those of `more`.
 * @param {Texts} query @param {string[]} more @returns {Texts}
 */
export function filterOf(query, ...more) {
  const keys = [...openFields().map(([key]) => key), ...more];
  return Object.fromEntries(keys.filter((key) => query[key]).map((key) => [key, query[key]]));
}

/** @param {Texts} filter */
export function describeFilter(filter) {
  if (Object.keys(filter).length === 0)
    return facts([["Filter", session.tenant ? "None: all of your mail" : "None: the whole queue"]]);
  const labels = [...FIELDS, ["state", "State"], ["provider", "Provider"]];
  return facts(labels.map(([key, label]) => [label, foreign(filter[key])]));
}

/**
 * Submitting it leads to the view's URL for that search.
 * @param {View} view @param {Child[]} ownFields
 */
export function filterForm({ path, query }, ...ownFields) {
  const fields = openFields().map(([name, label, placeholder]) => field(label,
    h("input", { id: name, name, value: query[name], placeholder, autocapitalize: "none" })));
  const given = Object.keys(filterOf(query, "state", "provider", "event")).length;
  // On a phone the fields would push the results off the screen.
  return h("details", { class: "panel", open: matchMedia("(min-width: 801px)").matches },
    h("summary", {}, given > 0 ? `Filters (${given})` : "Filters"),
    form({ class: "filters", role: "search" }, (values) => go(href(path, values)),
      fields, ownFields,
      h("div", { class: "tools" }, h("button", { id: "search", class: "primary" }, "Search"),
        h("a", { class: "button", href: href(path) }, "Clear"))));
}

/**
 * Whether the form says something else than the search that the page shows.
 * @param {Element} filters From filterForm().
 */
export function isEdited(filters) {
  return [...filters.querySelectorAll("input")].some((input) =>
    input.value.trim() !== input.defaultValue.trim())
    || [...filters.querySelectorAll("option")].some((option) =>
      option.selected !== option.defaultSelected);
}
