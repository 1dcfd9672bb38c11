// Suppressions: a page at a time, or the entries that apply to one address or domain. The list
// for everybody's mail is here, and scoped_suppressions.js has the other kind.

import { ApiError, get, mayUse, request } from "./api.js";
import { confirm } from "./dialog.js";
import { fill, foreign, form, h } from "./dom.js";
import { moment } from "./format.js";
import { choices, command, faint, field, heading, panel, when } from "./parts.js";
import { go, href } from "./place.js";
import { results } from "./results.js";
import { scopedPanel } from "./scoped_suppressions.js";

const ROUTE = "suppressionlist";
const ENTRY_PATTERN = "[^*]+";
const SCOPES = [["global", "For everybody"], ["scoped", "By tenant and list"]];

/** @param {string} text */
function isAddress(text) {
  return /[^\s<"]@/.test(text);
}

/** @param {string} text */
function domainOf(text) {
  return text.slice(text.lastIndexOf("@") + 1);
}

/** @param {string} text */
async function suppress(text) {
  const entry = isAddress(text) ? { address: text } : { domain: text };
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
function globalPanel(view) {
  const { find } = view.query;
  /** @type {Texts} */
  const query = find ? { address: find, domain: domainOf(find) } : {};
  return panel(["For everybody's mail", find && [": ", foreign(find)]], results(view, {
    route: ROUTE, query, key: "suppressed", columns: COLUMNS,
    empty: find ? "No entry covers it." : "There are no entries.",
  }), command("Add an entry", () => add(find)));
}

/** @param {View} view */
export function showSuppressions(view) {
  const { find, tenant, scope = tenant ? "scoped" : "global" } = view.query;
  const operator = mayUse("GET /suppressionlist");
  /** @param {string} name @param {string} label */
  const box = (name, label) => h("input", { id: name, name, type: "search", value: view.query[name],
    autocapitalize: "none", placeholder: label, "aria-label": label });
  // A look-up shows both kinds. The whole lists have pages, so only one of them is shown.
  fill(view.root,
    heading("Suppressions",
      form({ class: "tools", role: "search" }, (values) => go(href(view.path, values)),
        box("find", operator ? "Address or domain" : "Address"),
        operator && box("tenant", "Tenant (optional)"), h("button", {}, "Look up")),
      operator && !find &&
        choices({ ...view, query: { tenant, scope } }, "scope", "Whose entries", SCOPES)),
    operator && (find || scope !== "scoped") && globalPanel(view),
    (!operator || (find ? isAddress(find) : scope === "scoped")) && scopedPanel(view));
}
