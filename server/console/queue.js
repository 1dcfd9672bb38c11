// Searching the mail that waits, and acting on all that a search finds.

import { actionButtons, openVerbs } from "./actions.js";
import { ApiError } from "./api.js";
import { pauseNotice } from "./attention.js";
import { fill, foreign, h, update } from "./dom.js";
import { filterForm, filterOf, isEdited } from "./filter.js";
import { age, counted, duration } from "./format.js";
import { badge, excerpt, faint, field, heading, panel, problem, select, subtext, tagLinks,
  tenantLink, when } from "./parts.js";
import { go, href, messageHref } from "./place.js";
import { results } from "./results.js";
import { onStatus } from "./status.js";

const STATES = [["", "Any"], ["queued"], ["deferred"], ["held"], ["queued,deferred", "not held"]];
const ORDERS = [["", "Oldest first"], ["newest", "Newest first"]];

/** @type {Column<FoundRow>[]} */
export const ROW_COLUMNS = [
  { title: "Message", kind: "wide", cell: (row) => [
    h("a", { href: messageHref(row.id) }, excerpt(row.subject || "(no subject)")),
    subtext(foreign(row.sender || "<>"), row.user && [" · ", foreign(row.user)],
      tenantLink(row.tenant, " · tenant ")),
    tagLinks(row.tags, "queue")] },
  { title: "Recipient", kind: "name", cell: (row) =>
    [foreign(row.recipient), subtext("zone ", foreign(row.zone))] },
  { title: "State", kind: "nowrap", cell: (row) =>
    [badge(row.state), row.state === "deferred" && subtext("due ", when(row.due))] },
  { title: "Age", kind: "number", cell: (row) => when(row.created, (time) => duration(age(time))) },
  { title: "Last reply", kind: "wide", cell: (row) => [
    excerpt(row.reply) || faint("Not tried yet"),
    row.lastAttempt && subtext(`${counted(row.attempts, "attempt")}, `, when(row.lastAttempt))] },
];

/**
 * They act on the search that the page shows, so they are off while the form says another.
 * @param {HTMLElement} filters @param {Texts} filter
 */
function actionsOn(filters, filter) {
  const verbs = openVerbs(), label = faint();
  const actions = h("fieldset", { class: "tools" }, label, actionButtons(verbs, filter, go));
  const covered = Object.keys(filter).length > 0 ? "Every match:" : "The whole queue:";
  filters.oninput = filters.onchange = () => {
    actions.disabled = isEdited(filters);
    fill(label, actions.disabled ? "Press Search to use the changed filter first." : covered);
  };
  fill(label, covered);
  return verbs.length > 0 && actions;
}

/** @param {View} view */
export function showQueue(view) {
  const { state, provider, order } = view.query;
  const filter = filterOf(view.query, "state", "provider");
  const filtered = Object.keys(filter).length > 0, paused = h("div");
  const inHistory = href("history", filterOf(view.query));
  const filters = filterForm(view,
    field("Provider", h("input", { id: "provider", name: "provider", value: provider,
      placeholder: "google", autocapitalize: "none" })),
    field("State", select({ name: "state" }, STATES, state)),
    field("Order", select({ name: "order" }, ORDERS, order)));
  // Ignoring a misspelt key in the URL would widen the search, and every action with it.
  const unknown = Object.keys(view.query).find((key) =>
    view.query[key] && !(key in filter) && key !== "order" && key !== "cursor");
  onStatus(view.signal, ({ pauses }) => update(paused, pauses
    .filter(({ kind, name }) => name === filter[kind]).map(pauseNotice)));
  fill(view.root,
    heading("Queue",
      filtered && !provider && h("a", { href: inHistory }, "Same search in the history")),
    paused, filters,
    unknown !== undefined ? problem(new ApiError(400, `There is no filter "${unknown}" here`))
      : panel(filtered ? "Matching mail" : "All mail", results(view, {
        route: "queue/messages", query: { ...filter, order }, key: "rows", columns: ROW_COLUMNS,
        empty: filtered ? "No waiting mail matches." : "The queue is empty.",
      }), actionsOn(filters, filter)));
}
