// A tenant's domains, and for one of them the DNS records to publish and its DKIM keys.

import { get, mayUse, request, route } from "./api.js";
import { confirm, removeButton } from "./dialog.js";
import { foreign, h, update } from "./dom.js";
import { moment } from "./format.js";
import { badge, checkbox, command, copyable, faint, field, loading, nameInput, panel, problem,
  searchForm, select, table, when } from "./parts.js";
import { go, tenantHref } from "./place.js";
import { poll } from "./poll.js";
import { results } from "./results.js";

const POLL_MS = 5000;
const KEY_TYPES = [["rsa", "RSA, which every receiver checks"], ["ed25519", "Ed25519"]];

/** @type {Texts} */
const KEY_STATES = {
  active: "It signs the domain's mail, once the domain is verified.",
  pending: "It takes over when its record is found.",
  retired: "Keep its record published for a week after it last signed.",
};

const mayManage = () => mayUse("PUT /tenants/:tenant/domains/:domain");

function keyFields() {
  return h("details", {}, h("summary", {}, "Choose or import the key"), h("fieldset", {},
    field("Type of a new key", select({ name: "type" }, KEY_TYPES)),
    field("Selector (optional)", h("input", { name: "selector", autocapitalize: "none" })),
    field("Private key to import, in PEM form", h("textarea", { name: "privateKey", rows: 3 }))));
}

/** @param {Texts} values */
function keyOf({ type, selector, privateKey }) {
  return privateKey ? { selector, privateKey } : { selector, type };
}

/** @param {string} tenant */
function addDomain(tenant) {
  confirm({
    title: "Add a domain",
    verb: "Add",
    body: [h("p", {}, "godwit makes a DKIM key. Publishing its record proves who owns the domain."),
      field("Domain", nameInput("domain")),
      checkbox("I know that it is this tenant's: it may send at once", "verified"), keyFields()],
  }, async (values) => {
    const { domain } = await request("PUT", route`tenants/${tenant}/domains/${values.domain}`,
      { ...keyOf(values), verified: values.verified ? true : undefined });
    go(tenantHref(tenant, { tab: "domains", domain }));
  });
}

/** @param {string} path @param {Domain} domain */
function rotateKey(path, { domain }) {
  confirm({
    title: ["Rotate the key of ", foreign(domain), "?"],
    verb: "Rotate",
    body: [h("p", {}, "The present key goes on signing until the new key's record is published."),
      checkbox("The present key has leaked: switch at once", "active"), keyFields()],
  }, (values) => request("POST", `${path}/keys`,
    { ...keyOf(values), active: Boolean(values.active) }).then(() => go()));
}

/** @param {string} path @param {Domain} domain */
function vouchButton(path, { domain, verifiedBy }) {
  const verified = verifiedBy !== "operator";
  const verb = verified ? "Mark as verified" : "Leave it to DNS";
  return command(verb, () => confirm({
    title: verified ? ["Mark ", foreign(domain), " as verified?"]
      : ["Leave it to DNS to verify ", foreign(domain), "?"],
    verb,
    body: h("p", {}, verified ? "The tenant may then send as this domain, whatever DNS says."
      : "The tenant cannot send as this domain until its record is found."),
  }, () => request("PUT", path, { verified }).then(() => go())));
}

/** @param {Domain} domain */
function stateOf({ verified, verifiedBy, missingSince }) {
  if (!verified) return [badge("not verified"), " It cannot send until its record is published."];
  return [badge("verified"), verifiedBy === "dns" ? " by DNS" : " by the operator",
    missingSince && [". ", badge("record missing"), " since ", when(missingSince, moment)]];
}

/** @type {Column<DnsRecord>[]} */
const RECORD_COLUMNS = [
  { title: "Name", kind: "wide third", cell: ({ name }) => copyable(name, `the name ${name}`) },
  { title: "Type", kind: "nowrap", cell: ({ type }) => type },
  { title: "Value", kind: "wide", cell: ({ name, value }) =>
    copyable(value, `the value of ${name}`) },
];

/** @param {string} path @param {Domain} domain */
function keyTable(path, { keys }) {
  return table([
    { title: "Selector", kind: "name", cell: ({ selector, type }) =>
      [h("b", {}, foreign(selector)), " ", faint(type)] },
    { title: "State", kind: "wide", cell: ({ state }) => [badge(state), " ", KEY_STATES[state]] },
    { title: "Made", kind: "nowrap", cell: ({ created }) => when(created, moment) },
    { title: "", kind: "buttons", cell: ({ selector, state }) =>
      state !== "active" && mayManage() && removeButton("Delete", `the key ${selector}`,
        "Its record can then be taken out of DNS.", () => path + route`/keys/${selector}`) },
  ], keys);
}

/** @param {View} view */
function domainPanels({ name: tenant, query, signal }) {
  const path = () => route`tenants/${tenant}/domains/${query.domain}`;
  const element = loading(), list = tenantHref(tenant, { tab: "domains" });
  /** @type {() => Child} What the last look at DNS has found. */
  let findings = () => null;
  const verify = async () => {
    findings = () => "Asking DNS…";
    refresh();
    try {
      /** @type {{problems: string[]}} */
      const { problems } = await request("POST", `${path()}/verify`);
      findings = () => (problems.length === 0 ? "Every record is published."
        : problems.map((text) => h("p", { class: "problem" }, foreign(text))));
    } catch (error) {
      findings = () => problem(error);
    }
    refresh();
  };
  const refresh = poll(signal, POLL_MS, async () => {
    /** @type {Domain} */
    const domain = await get(path(), {}, signal);
    update(element,
      panel(foreign(domain.domain), [
        h("div", { class: "prose" }, h("p", {}, stateOf(domain)),
          h("div", { role: "status" }, findings())),
        table(RECORD_COLUMNS, domain.records)],
      h("a", { href: list }, "All domains"),
      mayManage() && [command("Check DNS now", verify, { class: "primary" }),
        vouchButton(path(), domain),
        removeButton("Delete", `the domain ${domain.domain}`,
          "Its keys are lost, and the tenant can no longer send as this domain.", path, list)]),
      panel("DKIM keys", keyTable(path(), domain),
        mayManage() && command("Rotate the key", () => rotateKey(path(), domain))));
  }, (error) => update(element, problem(error)));
  return element;
}

/** @param {View} view */
export function domainsPanel(view) {
  const { name: tenant, query: { containing } } = view;
  if (view.query.domain) return domainPanels(view);
  /** @type {Column<Domain>[]} */
  const columns = [
    { title: "Domain", kind: "name", cell: ({ domain }) => h("b", {},
      h("a", { href: tenantHref(tenant, { tab: "domains", domain }) }, foreign(domain))) },
    { title: "State", kind: "wide", cell: (domain) => [stateOf(domain),
      domain.keys.some(({ state }) => state === "pending") && [" ", badge("new key pending")]] },
    { title: "Added", kind: "nowrap", cell: ({ created }) => when(created, moment) }];
  return panel("Domains", results(view, {
    route: route`tenants/${tenant}/domains`, query: { containing }, key: "domains", columns,
    empty: containing ? "No domain has such a name."
      : "There are no domains. A tenant can send only as its verified domains.",
  }), searchForm(view, "containing", "Part of a domain"),
  mayManage() && command("Add a domain", () => addDomain(tenant), { class: "primary" }));
}
