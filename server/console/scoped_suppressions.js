// Suppressions that belong to one tenant, or to the operator's own mail, and have a reason.

import { request, session } from "./api.js";
import { confirm } from "./dialog.js";
import { foreign, h } from "./dom.js";
import { moment } from "./format.js";
import { command, faint, field, nameInput, panel, when } from "./parts.js";
import { go, hrefWith } from "./place.js";
import { results } from "./results.js";

const ROUTE = "suppressions";

/** @type {Texts} */
const REASONS = { dead: "The address does not exist", complaint: "A complaint",
  unsubscribe: "Unsubscribed", manual: "Added by hand" };

/** @param {ScopedSuppression} entry */
function scopeOf({ list, reason }) {
  if (list) return ["the list ", foreign(list)];
  return reason === "unsubscribe" ? "every list" : "all mail";
}

/** @param {string | undefined} tenant */
function ownerOf(tenant) {
  if (session.tenant) return "your mail";
  return tenant ? ["the mail of the tenant ", foreign(tenant)] : "mail that is no tenant's";
}

/** @param {View} view */
function add(view) {
  const { tenant } = view.query;
  confirm({
    title: ["Suppress an address in ", ownerOf(tenant)],
    verb: "Suppress",
    body: [field("Address", nameInput("address")),
      field("Only for this list (optional)", h("input", { name: "list", autocapitalize: "none" }))],
  }, async ({ address, list }) => {
    await request("POST", ROUTE, { tenant, address, list });
    go(hrefWith(view, { find: address, cursor: null }));
  });
}

/** @param {string | undefined} tenant @param {ScopedSuppression} entry */
function remove(tenant, { address, list, reason }) {
  confirm({
    title: ["Remove the entry for ", foreign(address), "?"],
    verb: "Remove",
    body: h("p", {}, "Its mail will be delivered again, unless another entry covers it.",
      !list && " Its entries for single lists go too, if they have the same reason."),
  }, () => request("DELETE", ROUTE, { tenant, address, list: list || undefined, reason })
    .then(() => go()));
}

/** @param {View} view */
export function scopedPanel(view) {
  const { tenant, find } = view.query;
  /** @type {Column<ScopedSuppression>[]} */
  const columns = [
    { title: "Address", kind: "wide", cell: ({ address }) => foreign(address) },
    { title: "Stops", kind: "name", cell: scopeOf },
    { title: "Reason", kind: "name", cell: ({ reason }) => REASONS[reason] ?? reason },
    { title: "Added", kind: "nowrap", cell: ({ created }) => created && when(created, moment) },
    { title: "Expires", kind: "nowrap", cell: ({ expires }) =>
      (expires ? when(expires, moment) : faint("never")) },
    { title: "", kind: "buttons", cell: (entry) => command("Remove", () => remove(tenant, entry),
      { "aria-label": `Remove ${entry.address}` }) }];
  return panel(["For ", ownerOf(tenant), find && [": ", foreign(find)]], results(view, {
    route: ROUTE, query: { tenant, address: find }, key: "suppressions", columns,
    empty: find ? "There is no such entry." : "There are no entries.",
  }), command("Add an address", () => add(view)));
}
