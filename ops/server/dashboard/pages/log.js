// The log of what people did.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, asText, plural, short } from "../lib/format.js";
import { SteadyPage } from "../lib/steady.js";
import { card, heading, link, pager, runLink, sessionLink, table } from "../lib/widgets.js";

const RUNS_SHOWN = 3;
/** @type {Record<string, string | undefined>} */
const VERBS = {
  requeue: "Requeued",
  accept: "Accepted the stored result",
  retry: "Retried",
  rerun: "Reran",
  discard: "Discarded",
  cancel: "Cancelled",
  withdraw: "Withdrew",
  approve: "Approved",
  deny: "Denied",
  answer: "Answered",
  signal: "Sent a signal",
  fork: "Forked",
  unschedule: "Removed",
  resolve_done: "Resolved as done",
  resolve_not_done: "Resolved as not done",
  resolve_fail: "Resolved as failed",
  pause: "Paused",
  resume: "Resumed",
};

/** @param {Action} entry */
function subject(entry) {
  if (entry.queue) return `queue ${entry.queue}`;
  if (entry.schedule) return `schedule ${short(entry.schedule)}`;
  const runs = (entry.runs.length ? entry.runs : [entry.run_id]).slice(0, RUNS_SHOWN).filter((id) => id !== null);
  return [
    entry.session && !runs.length && ["session ", sessionLink(entry.session)],
    runs.map((id) => h("div", runLink(id))),
    entry.count > Math.max(runs.length, 1) &&
      h("a", { href: link(`actions/${entry.id}`) }, `All ${plural(entry.count, "run")}`),
  ];
}

/** @param {Action} entry */
function decided(entry) {
  /** @param {string} name @param {unknown} part */
  const line = (name, part) =>
    (part ?? null) !== null && h("div", h("span.hint", `${name} `), h("code", asText(part, 0)));
  const made = { rerun: runLink, fork: sessionLink }[entry.action];
  return [
    entry.tool && h("div", entry.action === "rerun" && "from ", h("strong", entry.tool)),
    line("group", entry.group),
    line(entry.action === "answer" ? "question" : "arguments", entry.call),
    line("changed from", entry.asked),
    line("to", entry.arguments),
    made && entry.result
      ? h("div", "as ", made(String(entry.result)))
      : line(
          entry.action === "answer" ? "answer" : "result",
          entry.result === null ? null : JSON.stringify(entry.result),
        ),
    entry.compensate && h("div", "and undo its effects"),
  ];
}

/** @type {import("../lib/widgets.js").Column<Action>[]} */
const COLUMNS = [
  ["When", (entry) => ago(entry.time)],
  ["Action", (entry) => h("strong", VERBS[entry.action] ?? entry.action)],
  ["On", subject],
  ["What", decided],
  ["By", (entry) => entry.by ?? "–"],
  ["Token", (entry) => entry.token ?? "–"],
  ["Reason", (entry) => entry.reason],
];

/** @param {Values} values @returns {View} */
export function logPage(values) {
  /** @type {SteadyPage<Action>} */
  const page = new SteadyPage();
  const none = values.cursor ? "There are no older actions." : "Nobody has acted yet.";
  return {
    load: async () => page.take(await get("v1/actions", { cursor: values.cursor })),
    view: () => [
      heading("Action log", "What people did, from here, the API, the command line or Python."),
      card(
        null,
        table({ name: "Actions", columns: COLUMNS, key: (entry) => entry.id }, page.shown?.items, none),
        pager("actions", values, page.shown?.cursor),
      ),
      page.notice(),
    ],
  };
}

/** @param {Values} values @param {string} id @returns {View} */
export function actionRunsPage(values, id) {
  /** @type {Page<string> | undefined} */
  let page;
  return {
    async load() {
      page = await get(`v1/actions/${id}/runs`, { cursor: values.cursor, limit: 200 });
    },
    view: () => [
      heading("The runs of an action"),
      card(
        null,
        table(
          { name: "Runs", columns: [["Run", runLink]], key: String },
          page?.items,
          "None of its runs is listed any more.",
        ),
        pager(`actions/${id}`, values, page?.cursor, "More"),
      ),
    ],
  };
}
