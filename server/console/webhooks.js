// A tenant's webhooks.

import { ApiError, get, request, route, session } from "./api.js";
import { confirm, removeButton, showSecret } from "./dialog.js";
import { foreign, h } from "./dom.js";
import { EVENT_NAMES } from "./events.js";
import { checkbox, command, excerpt, field, figure, nameInput, panel, subtext } from "./parts.js";
import { go } from "./place.js";
import { results } from "./results.js";

/** @param {string} tenant @param {string} name */
async function refuseIfTaken(tenant, name) {
  /** @type {{webhooks: Webhook[]}} */
  const { webhooks } = await get(route`tenants/${tenant}/webhooks`);
  if (webhooks.some((webhook) => webhook.name === name))
    throw new ApiError(409, "There is such a webhook already");
}

/** @param {string} text */
function eventList(text) {
  return (text.match(/[^\s,]+/g) ?? ["*"]).map((name) =>
    (EVENT_NAMES.includes(name.toUpperCase()) ? name.toUpperCase() : name));
}

/** @param {string} tenant @param {Webhook} [old] */
function edit(tenant, old) {
  confirm({
    title: old ? ["Change the webhook ", foreign(old.name)] : "Add a webhook",
    verb: old ? "Save" : "Add",
    body: [
      !old && field("Name", nameInput("name")),
      field("URL", h("input", { name: "url", type: "url", required: true, value: old?.url })),
      field("Events, such as ACCEPTED, REJECTED", h("input", { name: "events", placeholder: "All",
        value: old?.events.filter((name) => name !== "*").join(", ") })),
      !session.tenant &&
        checkbox("It may be at a local or private address", "allowPrivate", old?.allowPrivate)],
  }, async ({ name = old?.name ?? "", url, events = "", allowPrivate }) => {
    if (!old) await refuseIfTaken(tenant, name);
    const { secret } = await request("PUT", route`tenants/${tenant}/webhooks/${name}`,
      { url, events: eventList(events), allowPrivate: Boolean(allowPrivate) });
    go();
    if (secret) showSecret(["The secret that signs the requests to ", foreign(name)], secret);
  });
}

/** @param {View} view */
export function webhooksPanel(view) {
  const tenant = view.name;
  /** @type {Column<Webhook>[]} */
  const columns = [
    { title: "Webhook", kind: "wide", cell: ({ name, url }) =>
      [h("b", {}, foreign(name)), subtext(foreign(url))] },
    { title: "Events", kind: "name", cell: ({ events }) =>
      excerpt(events.includes("*") ? "All" : events.join(", ")) },
    { title: "Waiting on this node", kind: "number", cell: ({ backlog }) => figure(backlog) },
    { title: "Last failure", kind: "name", cell: ({ failure }) => excerpt(failure) },
    { title: "", kind: "buttons", cell: (webhook) => [
      // Only the operator can save one that is at a private address.
      !(session.tenant && webhook.allowPrivate) && command("Change", () => edit(tenant, webhook),
        { "aria-label": `Change the webhook ${webhook.name}` }),
      removeButton("Delete", `the webhook ${webhook.name}`, "The events that wait for it are lost.",
        () => route`tenants/${tenant}/webhooks/${webhook.name}`)] }];
  return panel("Webhooks", results(view, {
    route: route`tenants/${tenant}/webhooks`, key: "webhooks", columns, whole: true,
    empty: "There are no webhooks. A webhook is told what becomes of each message.",
  }), command("Add a webhook", () => edit(tenant), { class: "primary" }));
}
