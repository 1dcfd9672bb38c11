// The list of tenants, and the dialogs that make, change and delete one.

import { ApiError, get, request, route, unless } from "./api.js";
import { confirm } from "./dialog.js";
import { fill, foreign, h, update } from "./dom.js";
import { bytes, count, moment } from "./format.js";
import { badge, checkbox, command, faint, field, heading, panel, searchForm, select, when }
  from "./parts.js";
import { go, href, tenantHref } from "./place.js";
import { results } from "./results.js";
import { latest, onStatus, runningZones } from "./status.js";

/** @param {Tenant} [tenant] */
function settingsFields(tenant) {
  /** @param {string} name @param {number | null | undefined} value */
  const quota = (name, value) => h("input",
    { name, value, type: "number", min: 0, max: 2 ** 31 - 1, placeholder: "No limit" });
  const size = tenant?.maxSize;
  return [
    field("Recipients in an hour", quota("hour", tenant?.quota.hour)),
    field("Recipients in a day", quota("day", tenant?.quota.day)),
    field("Largest message, in bytes or such as 10MB",
      h("input", { name: "maxSize", value: size, placeholder: "The relay's limit" })),
    field("Zone", select({ name: "zone" },
      [["", "By the routing rules"], ...runningZones()], tenant?.zone ?? "")),
    field("Return domain", h("input", { name: "returnDomain", value: tenant?.returnDomain,
      placeholder: "The relay's, if it has one", autocapitalize: "none" })),
    checkbox("It may forward mail from any address", "forward", tenant?.forward)];
}

/**
 * Only what differs from `old` is sent, so that another operator's change is not undone.
 * @param {Texts} values @param {Tenant} [old]
 */
function settingsOf({ hour, day, maxSize, zone, returnDomain, forward }, old) {
  /** @template T @param {T} value @param {unknown} before */
  const changed = (value, before) => (String(value) === String(before ?? null) ? undefined : value);
  return {
    quota: { hour: changed(hour ? Number(hour) : null, old?.quota.hour),
      day: changed(day ? Number(day) : null, old?.quota.day) },
    maxSize: changed(maxSize ?? null, old?.maxSize),
    zone: changed(zone ?? null, old?.zone),
    returnDomain: changed(returnDomain ?? null, old?.returnDomain),
    forward: changed(Boolean(forward), old?.forward),
  };
}

function addTenant() {
  confirm({
    title: "Add a tenant",
    verb: "Add",
    body: [field("Name", h("input", { name: "name", required: true, autocapitalize: "none",
      pattern: ".*\\S.*" })), settingsFields()],
  }, async (values) => {
    const path = route`tenants/${values.name}`;
    // The same request would change a tenant that exists.
    if (await unless(404, get(path))) throw new ApiError(409, "There is such a tenant already");
    const { name } = await request("PUT", path, settingsOf(values));
    go(tenantHref(name, { tab: "domains" }));
  });
}

/** @param {Tenant} tenant */
export function changeTenant(tenant) {
  confirm({ title: ["Change ", foreign(tenant.name)], verb: "Save", body: settingsFields(tenant) },
    async (values) => {
      const path = route`tenants/${tenant.name}`;
      await get(path); // If it has been deleted meanwhile, the change would make it anew.
      await request("PUT", path, settingsOf(values, tenant));
      go();
    });
}

/** @param {string} name */
export function deleteTenant(name) {
  const fates = [["bounce", "Bounce it, and tell its senders"], ["delete", "Delete it"]];
  confirm({
    title: ["Delete the tenant ", foreign(name), "?"],
    verb: "Delete the tenant",
    dangerous: true,
    body: [
      h("p", {}, "Its logins, tokens, domains and keys go with it. This cannot be undone."),
      field("Its queued mail",
        select({ name: "mail" }, fates, isPaused(name) ? "delete" : "bounce"))],
  }, ({ mail }) =>
    request("DELETE", route`tenants/${name}`, { mail }).then(() => go(href("tenants"))));
}

/** @param {string} name */
function isPaused(name) {
  return latest?.pauses.some((pause) => pause.kind === "tenant" && pause.name === name);
}

/** @param {number | null} limit */
const quotaCell = (limit) => (limit === null ? faint("none") : count(limit));

/** @type {Column<Tenant>[]} */
const COLUMNS = [
  { title: "Name", kind: "wide", cell: ({ name }) => [
    h("b", {}, h("a", { href: tenantHref(name) }, foreign(name))), " ",
    h("span", { "data-tenant": name }, isPaused(name) && badge("paused"))] },
  { title: "Quota per hour", kind: "number", cell: ({ quota }) => quotaCell(quota.hour) },
  { title: "Quota per day", kind: "number", cell: ({ quota }) => quotaCell(quota.day) },
  { title: "Largest message", kind: "number", cell: ({ maxSize }) => maxSize && bytes(maxSize) },
  { title: "Zone", kind: "nowrap", cell: ({ zone }) => foreign(zone) },
  { title: "Added", kind: "nowrap", cell: ({ created }) => when(created, moment) },
];

/** @param {View} view */
export function showTenants(view) {
  const { containing } = view.query;
  const list = results(view, {
    route: "tenants", query: { containing }, key: "tenants", columns: COLUMNS,
    empty: containing ? "No tenant has such a name."
      : "There are no tenants. A tenant is a customer with its own logins, tokens and domains.",
  });
  fill(view.root,
    heading("Tenants", command("Add a tenant", addTenant, { class: "primary" })),
    panel("By name", list, searchForm(view, "containing", "Part of a name")));
  onStatus(view.signal, () => list.querySelectorAll("[data-tenant]").forEach((mark) =>
    update(mark, isPaused(mark.getAttribute("data-tenant") ?? "") && badge("paused"))));
}
