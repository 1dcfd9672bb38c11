// How a tenant is known: its SMTP logins, its API tokens and its local accounts.

import { ApiError, get, request, route } from "./api.js";
import { confirm, removeButton, showSecret } from "./dialog.js";
import { foreign, h } from "./dom.js";
import { moment } from "./format.js";
import { command, faint, field, nameInput, panel, searchForm, when } from "./parts.js";
import { go } from "./place.js";
import { results } from "./results.js";

/** @type {Column<{created: string}>} */
const ADDED = { title: "Added", kind: "nowrap", cell: ({ created }) => when(created, moment) };

function randomPassword() {
  return [...crypto.getRandomValues(new Uint8Array(12))]
    .map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** @param {string} tenant @param {string} login */
async function refuseIfTaken(tenant, login) {
  /** @type {{logins: Login[]}} */
  const { logins } =
    await get(route`tenants/${tenant}/logins`, { containing: login, limit: "1000" });
  if (logins.some((each) => each.login.toLowerCase() === login.toLowerCase()))
    throw new ApiError(409, "The tenant has that login already");
}

/**
 * Without a login, it asks for a new one.
 * @param {string} tenant @param {string} [known]
 */
function setPassword(tenant, known) {
  // It is read from here, since the form would trim it.
  const typed = h("input", { type: "password", autocomplete: "new-password",
    placeholder: "Leave empty to have one made" });
  confirm({
    title: known ? ["Change the password of ", foreign(known)] : "Add a login",
    verb: known ? "Change" : "Add",
    body: [known ? h("p", {}, "The old one stops working at once, also on open connections.")
      : field("Login", nameInput("login")), field("Password", typed)],
  }, async (values) => {
    const login = known ?? values.login, password = typed.value || randomPassword();
    if (!known) await refuseIfTaken(tenant, login);
    await request("PUT", route`tenants/${tenant}/logins/${login}`, { password });
    go();
    if (!typed.value) showSecret(["The password of ", foreign(login)], password);
  });
}

/** @param {View} view */
export function loginsPanel(view) {
  const { name: tenant, query: { containing } } = view;
  /** @type {Column<Login>[]} */
  const columns = [
    { title: "Login", kind: "wide", cell: ({ login }) => foreign(login) }, ADDED,
    { title: "", kind: "buttons", cell: ({ login }) => [
      command("Change password", () => setPassword(tenant, login),
        { "aria-label": `Change the password of ${login}` }),
      removeButton("Delete", `the login ${login}`, "It stops working at once.",
        () => route`tenants/${tenant}/logins/${login}`)] }];
  return panel("SMTP logins", results(view, {
    route: route`tenants/${tenant}/logins`, query: { containing }, key: "logins", columns,
    empty: containing ? "No login has such a name." : "It has no logins.",
  }), searchForm(view, "containing", "Part of a login"),
  command("Add a login", () => setPassword(tenant), { class: "primary" }));
}

/** @param {string} tenant */
function addToken(tenant) {
  confirm({
    title: "Add a token",
    verb: "Add",
    body: field("What it is for (optional)", h("input", { name: "name", maxlength: 100 })),
  }, async ({ name }) => {
    const { token } = await request("POST", route`tenants/${tenant}/tokens`, { name });
    go();
    showSecret("The new token", token);
  });
}

/** @param {View} view */
export function tokensPanel(view) {
  const tenant = view.name;
  /** @type {Column<Token>[]} */
  const columns = [
    { title: "Token", kind: "wide", cell: ({ name }) => foreign(name) ?? faint("no name") },
    { title: "Id", kind: "nowrap", cell: ({ id }) => h("span", { class: "code" }, id) }, ADDED,
    { title: "", kind: "buttons", cell: ({ id, name }) =>
      removeButton("Revoke", `the token ${name ?? id}`, "It stops working at once.",
        () => route`tenants/${tenant}/tokens/${id}`) }];
  return panel("API tokens", results(view, {
    route: route`tenants/${tenant}/tokens`, key: "tokens", columns, whole: true,
    empty: "It has no tokens. With one it can send over HTTP, and use this console.",
  }), command("Add a token", () => addToken(tenant), { class: "primary" }));
}

/** @param {string} tenant */
function addAccount(tenant) {
  confirm({
    title: "Add a local account",
    verb: "Add",
    body: [h("p", {}, "Mail from that account on the relay's machine becomes the tenant's."),
      field("Name or uid", nameInput("account"))],
  }, ({ account }) =>
    request("PUT", route`tenants/${tenant}/accounts/${account}`).then(() => go()));
}

/** @param {View} view */
export function accountsPanel(view) {
  const tenant = view.name;
  /** @type {Column<Account>[]} */
  const columns = [
    { title: "Account", kind: "wide", cell: ({ name }) => foreign(name) ?? faint("no name") },
    { title: "Uid", kind: "number", cell: ({ uid }) => uid },
    { title: "", kind: "buttons", cell: ({ uid, name }) =>
      removeButton("Remove", `the account ${name ?? uid}`,
        "It will send as any other local account does, without the tenant's limits.",
        () => route`tenants/${tenant}/accounts/${String(uid)}`) }];
  return panel("Local accounts", results(view, {
    route: route`tenants/${tenant}/accounts`, key: "accounts", columns, whole: true,
    empty: "It has no local accounts.",
  }), command("Add an account", () => addAccount(tenant), { class: "primary" }));
}
