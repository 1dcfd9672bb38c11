// Who is sending: tenants, and the users that are no tenant's, in the order of GET /top.

import { get } from "./api.js";
import { fill, foreign, h, update } from "./dom.js";
import { count, moment } from "./format.js";
import { badge, choices, faint, figure, heading, loading, panel, problem, subtext, table }
  from "./parts.js";
import { pauseButton } from "./pauses.js";
import { href, tenantHref } from "./place.js";
import { poll } from "./poll.js";
import { onStatus } from "./status.js";

const POLL_MS = 10_000, MOST_SHOWN = 100;
const ORDERS = [["volume", "Volume"], ["bounces", "Bounces"], ["backlog", "Backlog"]];

/** @param {Figures} figures */
function bouncesCell({ bounced, delivered, failed }) {
  const share = 100 * bounced / Math.max(delivered + bounced + failed, bounced);
  return [figure(bounced), bounced > 0 && subtext(`${count(share)}%`)];
}

/** @param {string} title @param {keyof Figures} key @returns {Column<Figures>} */
const column = (title, key) => ({ title, kind: "number", cell: (figures) => figure(figures[key]) });

/** @type {Column<Figures>[]} */
export const FIGURE_COLUMNS = [
  column("Received", "received"), column("Delivered", "delivered"),
  { title: "Hard bounces", kind: "number", cell: bouncesCell }, column("Other bounces", "failed"),
  column("Complaints", "complaints"), column("Deferred attempts", "deferred"),
  column("Deleted or suppressed", "dropped"), column("Refused by quota or pause", "refused"),
];

/** @type {Column<Sender>[]} */
const COLUMNS = [
  { title: "Sender", kind: "name", cell: ({ kind, name, pause }) => [
    h("b", {}, h("a",
      { href: kind === "tenant" ? tenantHref(name) : href("history", { user: name }) },
      foreign(name))),
    " ", faint(kind), pause && [" ", badge("paused")]] },
  ...FIGURE_COLUMNS,
  { title: "Backlog", kind: "number", cell: ({ kind, name, backlog }) =>
    figure(backlog, href("queue", { [kind]: name })) },
  { title: "", kind: "buttons", cell: ({ kind, name, pause }) => pauseButton(kind, name, !!pause) },
];

/** @param {View} view */
export function showSenders(view) {
  const { root, signal, query: { by } } = view, body = loading(), covers = faint();
  fill(root, heading("Senders", faint("Rank by"), choices(view, "by", "Rank by", ORDERS)),
    panel("Tenants and users", body, covers));
  const refresh = poll(signal, POLL_MS, async () => {
    /** @type {{since: string, total: number, senders: Sender[]}} */
    const { since, total, senders } = await get("top", { by, limit: String(MOST_SHOWN) }, signal);
    update(covers, `recipients since ${moment(since)}, on all nodes`);
    update(body, table(COLUMNS, senders, "No tenant or user has sent anything."),
      total > senders.length &&
        h("p", { class: "footer" }, `The first ${senders.length} of ${count(total)}.`));
  }, (error) => update(body, problem(error)));
  let pauses = "";
  onStatus(signal, (status) => {
    if (pauses && pauses !== JSON.stringify(status.pauses)) refresh();
    pauses = JSON.stringify(status.pauses);
  });
}
