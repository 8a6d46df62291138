// Queues, workers, and a cluster's nodes.

import { queueAction } from "../actions/fleet.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, bytes, count, duration } from "../lib/format.js";
import { health } from "../lib/health.js";
import { viewer } from "../lib/viewer.js";
import { badge, card, heading, table } from "../lib/widgets.js";

/** @template T @typedef {import("../lib/widgets.js").Column<T>} Column */

/** @param {Queue} queue */
function queueState(queue) {
  if (queue.paused) return badge("warn", "paused");
  if (queue.workers) return badge("good", "served");
  return badge(queue.demand ? "bad" : "quiet", "no worker");
}

/** @param {Queue[] | undefined} queues */
export function queueTable(queues) {
  /** @type {Column<Queue>[]} */
  const columns = [
    ["Queue", (queue) => h("strong", queue.name)],
    ["State", queueState],
    ["#Queued", (queue) => count(queue.queued)],
    ["#Oldest", (queue) => (queue.queued ? duration(queue.oldest_seconds) : "–")],
    ["#Running", (queue) => count(queue.running)],
    ["#Limited", (queue) => count(queue.limited)],
    ["#Delayed", (queue) => count(queue.delayed)],
    ["#Timer lag", (queue) => (queue.timer_lag_seconds ? duration(queue.timer_lag_seconds) : "–")],
    ["#Workers", (queue) => count(queue.workers)],
  ];
  if (viewer.may("operate")) columns.push(["#Action", queueAction]);
  return table({ name: "Queues", columns, key: (queue) => queue.name }, queues, "No queue has been used yet.");
}

/** @returns {View} */
export function queuesPage() {
  const hint = "A paused queue takes new steps and starts none. Running ones finish.";
  return { load: async () => {}, view: () => [heading("Queues", hint), card(null, queueTable(health.fleet?.queues))] };
}

/** @returns {View} */
export function workersPage() {
  /** @type {Column<WorkerInfo>[]} */
  const columns = [
    ["Worker", (worker) => h("code", worker.name)],
    ["Queues", (worker) => worker.queues.join(", ")],
    ["Cannot run", (worker) => Object.entries(worker.left_out).map(([agent, why]) => h("p", `${agent}: ${why}`))],
    ["#Processes", (worker) => count(worker.processes)],
    ["#Running steps", (worker) => count(worker.running)],
    ["#Started", (worker) => ago(worker.started)],
    ["#Last heard", (worker) => ago(worker.last_seen)],
  ];
  const none = "No worker is running. Start one with: perdure worker MODULE:app";
  return {
    load: async () => {},
    view: () => [
      heading("Workers", "Those whose lease is running."),
      card(null, table({ name: "Workers", columns, key: (worker) => worker.name }, health.fleet?.workers, none)),
    ],
  };
}

/** @returns {View} */
export function nodesPage() {
  /** @type {{nodes: NodeInfo[], time: number}[]} */
  let readings = [];
  /** @param {NodeInfo} node */
  function cpu({ address, cpu_seconds }) {
    const [latest, earlier] = readings;
    const before = earlier?.nodes.find((node) => node.address === address)?.cpu_seconds;
    if (!cpu_seconds || !before || cpu_seconds < before) return "–";
    return `${count((100_000 * (cpu_seconds - before)) / (latest.time - earlier.time))}%`;
  }
  /** @type {Column<NodeInfo>[]} */
  const columns = [
    ["Primary", (node) => h("code", node.address)],
    [
      "State",
      (node) =>
        !node.up ? badge("bad", "down") : node.replicas === 0 ? badge("warn", "no replica") : badge("good", "up"),
    ],
    ["#Partitions", (node) => count(node.partitions)],
    ["#Replicas", (node) => node.replicas ?? "–"],
    ["#CPU", cpu],
    ["#Commands a second", (node) => (node.commands_per_second === null ? "–" : count(node.commands_per_second))],
    ["#Memory", (node) => (node.used_memory ? bytes(node.used_memory) : "–")],
    ["#Limit", (node) => (node.max_memory ? bytes(node.max_memory) : "–")],
  ];
  return {
    async load() {
      readings = [{ nodes: await get("dashboard/nodes"), time: Date.now() }, ...readings.slice(0, 1)];
    },
    view: () => [
      heading("Nodes", "The cluster's primaries. The figures are of the whole node, with any other namespaces."),
      card(null, table({ name: "Nodes", columns, key: (node) => node.address }, readings[0]?.nodes)),
    ],
  };
}
