// Queues, workers, and the log of what people did.

import * as actions from "./actions.js";
import { get } from "./api.js";
import { h, region } from "./dom.js";
import { ago, count, duration, plural } from "./format.js";
import { badge, card, heading, pager, runLink, table } from "./widgets.js";

const VERBS = {
  requeue: "Requeued",
  accept: "Accepted the stored result of",
  retry: "Retried",
  discard: "Discarded",
  cancel: "Cancelled",
  withdraw: "Withdrew",
  approve: "Approved",
  deny: "Denied",
  resolve_done: "Resolved as done",
  resolve_not_done: "Resolved as not done",
  resolve_fail: "Resolved as failed",
  pause: "Paused",
  resume: "Resumed",
};

function queueState(queue) {
  if (queue.paused) return badge("uncertain", "paused");
  if (queue.workers) return badge("done", "served");
  return badge(queue.demand ? "parked" : "queued", "no worker");
}

export function queueTable(queues) {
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
    ["#", actions.pauseOrResume],
  ];
  return table(columns, queues, "No queue has been used yet.");
}

function workerTable(workers) {
  const columns = [
    ["Worker", (worker) => h("span.id", worker.name)],
    ["Queues", (worker) => worker.queues.join(", ")],
    ["#Processes", (worker) => count(worker.processes)],
    ["#Running steps", (worker) => count(worker.running)],
    ["#Started", (worker) => ago(worker.started)],
    ["#Last heard", (worker) => ago(worker.last_seen)],
  ];
  return table(columns, workers, "No worker is running. Start one with: perdure worker MODULE:app");
}

function actionTable(entries) {
  const subject = (entry) =>
    entry.queue
      ? `queue ${entry.queue}`
      : [runLink(entry.run_id), entry.count > 1 && ` and ${plural(entry.count - 1, "other")}`];
  const columns = [
    ["When", (entry) => ago(entry.time)],
    ["Action", (entry) => h("strong", VERBS[entry.action] ?? entry.action)],
    ["On", subject],
    ["By", (entry) => entry.by ?? "–"],
    ["Token", (entry) => entry.token ?? "–"],
    ["Reason", (entry) => entry.reason],
  ];
  return table(columns, entries, "Nobody has acted yet.");
}

function listPage(name, title, hint, draw) {
  return (page, values) => {
    const list = region();
    page.append(heading(title, hint), card(null, list));
    return async () =>
      list.show(await get(`v1/${name}`, { cursor: values.cursor }), ({ items, cursor }) => [
        draw(items),
        pager(name, values, cursor, "More"),
      ]);
  };
}

export const queuesPage = listPage(
  "queues",
  "Queues",
  "A paused queue takes new steps and starts none. Running ones finish.",
  queueTable,
);
export const workersPage = listPage("workers", "Workers", "Those whose lease is running.", workerTable);
export const actionsPage = listPage(
  "actions",
  "Action log",
  "What people did, from here, the API, the command line or Python.",
  actionTable,
);
