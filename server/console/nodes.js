// This node, and the others that share its queue.

import { get, request, route, unless } from "./api.js";
import { confirm } from "./dialog.js";
import { fill, foreign, h, update } from "./dom.js";
import { age, counted, duration, moment } from "./format.js";
import { badge, command, excerpt, facts, faint, figure, heading, loading, panel, placeholder,
  problem, subtext, table, when } from "./parts.js";
import { poll } from "./poll.js";
import { onStatus } from "./status.js";

const POLL_MS = 10_000; // Each request counts the whole queue.

/** @param {ClusterNode} node @param {() => void} done */
function adopt(node, done) {
  confirm({
    title: ["Adopt the mail of ", foreign(node.id), "?"],
    verb: "Adopt",
    dangerous: true,
    body: h("p", {}, `The running nodes take over its ${
      counted(node.waiting + node.claimed, "recipient")}. Be sure that it has stopped: `
      + "if it still runs, what it is sending goes out twice."),
  }, () => request("POST", route`nodes/${node.id}/adopt`).then(done));
}

/** @param {{id: string}} node @param {() => void} done */
export function dismissButton({ id }, done) {
  return command("Dismiss", () => confirm({
    title: ["Dismiss the dead node ", foreign(id), "?"],
    verb: "Dismiss",
    body: h("p", {}, "It is no longer listed. No mail changes, and it may start again."),
  }, () => request("DELETE", route`nodes/${id}`).then(done)), { "aria-label": `Dismiss ${id}` });
}

/** @param {Partial<Adoption>} adoption */
export function adoptionText({ adoptedBy, adoptedAt, adopted = 0 }) {
  return adoptedAt && [foreign(adoptedBy), ` adopted its ${counted(adopted, "recipient")} `,
    when(adoptedAt)];
}

/** @param {{nodes: ClusterNode[], unassigned: number}} cluster @param {() => void} changed */
function nodeTable({ nodes, unassigned }, changed) {
  return [table([
    { title: "Node", kind: "name", cell: (node) =>
      [h("b", {}, foreign(node.id)), node.self && faint(" this one")] },
    { title: "State", cell: (node) =>
      [badge(node.state), node.adoptedAt && subtext(adoptionText(node))] },
    { title: "Host", kind: "nowrap", cell: (node) => foreign(node.host) },
    { title: "Lease renewed", kind: "nowrap", cell: (node) => node.renewed && when(node.renewed) },
    { title: "Waiting", kind: "number", cell: (node) => figure(node.waiting) },
    { title: "Claimed", kind: "number", cell: (node) => figure(node.claimed) },
    { title: "Zones", kind: "wide", cell: (node) => excerpt(node.zones.join(", ")) },
    { title: "", kind: "buttons", cell: (node) => [
      node.state !== "live" && (node.state !== "dead" || node.waiting + node.claimed > 0) &&
        command("Adopt", () => adopt(node, changed), { "aria-label": `Adopt ${node.id}` }),
      node.state === "dead" && dismissButton(node, changed)] },
  ], nodes, "No node has a lease yet."),
  h("p", { class: "footer" }, `Free for any node to take: ${counted(unassigned, "recipient")}.`)];
}

/** @param {View} view */
export function showNodes({ root, signal }) {
  const self = loading(), others = loading();
  fill(root, heading("Nodes"), panel("This node", self), panel("Sharing the queue", others));
  onStatus(signal, (status) => update(self, facts([
    ["Node", foreign(status.node)],
    ["Started", when(status.started, moment)],
    ["Up for", duration(age(status.started))],
    ["Store", status.storeAvailable ? "available" : "unavailable"],
    ["Zones", foreign(status.zones.flatMap((zone) => (zone.runsHere ? zone.name : [])).join(", "))],
  ])));
  const refresh = poll(signal, POLL_MS, async () => {
    const cluster = await unless(409, get("nodes", {}, signal));
    update(others, cluster ? nodeTable(cluster, () => refresh())
      : placeholder("This node has an embedded store, which no other can share."));
  }, (error) => update(others, problem(error)));
}
