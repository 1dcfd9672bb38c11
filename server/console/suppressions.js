// The suppression list: a page at a time, or the entries that apply to one address or domain.

import { ApiError, get, request } from "./api.js";
import { confirm } from "./dialog.js";
import { fill, foreign, form, h } from "./dom.js";
import { moment } from "./format.js";
import { command, faint, field, heading, panel, when } from "./parts.js";
import { go, href } from "./place.js";
import { results } from "./results.js";

const ROUTE = "suppressionlist";
const ENTRY_PATTERN = "[^*]+";

/** @param {string} text */
function domainOf(text) {
  return text.slice(text.lastIndexOf("@") + 1);
}

/** @param {string} text */
async function suppress(text) {
  const entry = /[^\s<"]@/.test(text) ? { address: text } : { domain: text };
  // The API would take it twice, and removing it would then seem to fail.
  if ((await get(ROUTE, entry)).suppressed.length > 0)
    throw new ApiError(409, "That is on the list already");
  const { suppressed } = await request("POST", ROUTE, entry);
  go(href("suppressions", { find: suppressed.address || suppressed.domain }));
}

/** @param {string | undefined} value */
function add(value) {
  confirm({
    title: "Suppress an address or domain",
    verb: "Suppress",
    body: [
      h("p", {}, "Its mail is dropped, with no notice to the sender. That includes what is queued "
        + "now. A domain does not cover its subdomains."),
      field("Address or domain",
        h("input", { name: "entry", value, required: true, pattern: ENTRY_PATTERN,
          title: "One address or domain, without wildcards", autocapitalize: "none" }))],
  }, ({ entry }) => suppress(entry));
}

/** @param {Suppression} entry */
function nameOf({ address, domain }) {
  return [address, domain].filter(Boolean).join(" and ");
}

/** @param {Suppression} entry */
function remove(entry) {
  confirm({
    title: ["Remove ", foreign(nameOf(entry)), " from the list?"],
    verb: "Remove",
    body: h("p", {}, "Its mail will be delivered again, unless another entry covers it."),
  }, () => request("DELETE", ROUTE, { id: entry.id }).then(() => go()));
}

/** @type {Column<Suppression>[]} */
const COLUMNS = [
  { title: "Entry", kind: "wide", cell: (entry) =>
    [foreign(nameOf(entry)), entry.domain && faint(" whole domain")] },
  { title: "Added", kind: "nowrap", cell: (entry) => when(entry.created, moment) },
  { title: "", kind: "buttons", cell: (entry) =>
    command("Remove", () => remove(entry), { "aria-label": `Remove ${nameOf(entry)}` }) },
];

/** @param {View} view */
export function showSuppressions(view) {
  const { find } = view.query;
  /** @type {Texts} */
  const query = find ? { address: find, domain: domainOf(find) } : {};
  fill(view.root,
    heading("Suppressions", command("Add an entry", () => add(find), { class: "primary" })),
    panel(find ? ["Entries that cover ", foreign(find)] : "Newest first",
      results(view, {
        route: ROUTE, query, key: "suppressed", columns: COLUMNS,
        empty: find ? "None: its mail is delivered." : "Nothing is suppressed.",
      }),
      form({ class: "tools", role: "search" }, (values) => go(href(view.path, values)),
        h("input", { id: "find", name: "find", type: "search", value: find, autocapitalize: "none",
          placeholder: "Whole address or domain", "aria-label": "Whole address or domain" }),
        h("button", {}, "Look up"))));
}
