// One tenant: its settings and pause, and under them its figures or one kind of thing that it has.

import { get, mayUse, route, session, unless } from "./api.js";
import { pausedTenantNotice } from "./attention.js";
import { accountsPanel, loginsPanel, tokensPanel } from "./credentials.js";
import { fill, foreign, h, update } from "./dom.js";
import { domainsPanel } from "./domains.js";
import { bytes, count, moment } from "./format.js";
import { command, facts, faint, heading, loading, panel, placeholder, problem, table, when }
  from "./parts.js";
import { pauseButton } from "./pauses.js";
import { href, tenantHref } from "./place.js";
import { poll } from "./poll.js";
import { FIGURE_COLUMNS } from "./senders.js";
import { changeTenant, deleteTenant } from "./tenants.js";
import { webhooksPanel } from "./webhooks.js";

const POLL_MS = 3000;

/** @type {{tab: string, title: string, make?: (view: View) => Child}[]} */
const TABS = [
  { tab: "figures", title: "Figures" },
  { tab: "domains", title: "Domains", make: domainsPanel },
  { tab: "logins", title: "Logins", make: loginsPanel },
  { tab: "tokens", title: "Tokens", make: tokensPanel },
  { tab: "accounts", title: "Local accounts", make: accountsPanel },
  { tab: "webhooks", title: "Webhooks", make: webhooksPanel },
];

/** @param {number} used @param {number | null} limit */
function quotaUse(used, limit) {
  return limit === null ? [count(used), faint(", no limit")] : `${count(used)} of ${count(limit)}`;
}

/** @param {Tenant} tenant @param {Standing} standing */
function summary(tenant, { pause, quotaUsed }) {
  const { name } = tenant, filter = session.tenant ? {} : { tenant: name };
  return [
    heading(foreign(name),
      h("a", { class: "button", href: href("queue", filter) }, "Waiting mail"),
      h("a", { class: "button", href: href("history", filter) }, "History"),
      mayUse("PUT /tenants/:tenant") && [
        h("a", { class: "button", href: href("suppressions", filter) }, "Suppressions"),
        command("Change", () => changeTenant(tenant)),
        !pause && pauseButton("tenant", name, false),
        command("Delete the tenant", () => deleteTenant(name), { class: "final" })]),
    h("div", {}, pause && !session.tenant && pausedTenantNotice(pause)),
    h("section", { class: "panel" }, facts([
      ["Recipients in the last hour", quotaUse(quotaUsed.hour, tenant.quota.hour)],
      ["In the last day", quotaUse(quotaUsed.day, tenant.quota.day)],
      ["Largest message", tenant.maxSize && bytes(tenant.maxSize)],
      ["Zone", foreign(tenant.zone)],
      ["Return domain", foreign(tenant.returnDomain)],
      ["Forwarding", tenant.forward && "from any address"],
      ["Added", when(tenant.created, moment)]]))];
}

/** @param {Standing} standing */
function dailyFigures({ days }) {
  /** @type {Column<Day>[]} */
  const columns = [{ title: "Day", kind: "name", cell: ({ date }) => date }, ...FIGURE_COLUMNS];
  return panel("Daily figures", table(columns, days, "It has sent nothing in the last 90 days."),
    faint("recipients, on all nodes, by days in UTC"));
}

/** @param {View} given */
export function showTenant(given) {
  const view = { ...given, name: session.tenant ?? given.name }, { root, name, signal } = view;
  const tabs = TABS.filter(({ tab }) => mayUse(`GET /tenants/:tenant/${tab}`));
  const chosen = tabs.find(({ tab }) => tab === view.query.tab) ?? tabs[0];
  const trouble = h("div"), top = loading(), body = h("div");
  const links = h("nav", { class: "tabs", "aria-label": "Parts of the tenant" },
    tabs.map(({ tab, title }) => h("a", { id: `tab-${tab}`, href: tenantHref(name, { tab }),
      "aria-current": tab === chosen.tab && "page" }, title)));
  fill(root, trouble, top, links, body);
  poll(signal, POLL_MS, async () => {
    /** @type {Tenant | null} */
    const tenant = await unless(404, get(route`tenants/${name}`, {}, signal));
    /** @type {Standing | null} */
    const standing = tenant &&
      await get(route`tenants/${name}/figures`, { days: chosen.make && "1" }, signal);
    fill(trouble);
    links.hidden = !tenant;
    if (!tenant || !standing) {
      update(top, heading("No such tenant"),
        placeholder("There is no tenant ", foreign(name), "."));
      fill(body);
      return;
    }
    update(top, summary(tenant, standing));
    if (!chosen.make) update(body, dailyFigures(standing));
    else if (!body.hasChildNodes()) fill(body, chosen.make(view));
  }, (error) => update(trouble, problem(error)));
}
