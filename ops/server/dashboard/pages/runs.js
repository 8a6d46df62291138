// The list of runs, and its filters.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { filtersOf } from "../lib/filters.js";
import { ago, between, cost, now, short, withoutCommand } from "../lib/format.js";
import { SteadyPage } from "../lib/steady.js";
import { card, filterLink, heading, pager, runBadge, runLink, sessionLink, table } from "../lib/widgets.js";

const STATUSES = ["unfinished", "queued", "running", "waiting", "uncertain", "parked", "done", "failed", "cancelled"];
const PERIODS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last day"],
  ["168", "Last week"],
];
const CHILDREN = [
  ["", "Include"],
  ["false", "Leave out"],
];
const FIELDS = { agent: "Agent or task", session: "Session", principal: "Principal", label: "Label, as name=value" };
// These are shown once a link or the search has set them.
const RARE_FIELDS = { tenant: "Tenant", batch: "Batch", key: "Key", parent: "Parent run" };

/** @type {import("../lib/widgets.js").Column<RunRow>[]} */
const COLUMNS = [
  ["Run", (run) => [runLink(run.id), run.parent_id && h("div.parent.hint", "child of ", runLink(run.parent_id))]],
  ["Status", runBadge],
  ["Name", (run) => filterLink("agent", run.name)],
  ["Session", (run) => run.session_id !== run.id && run.session_id !== run.parent_id && sessionLink(run.session_id)],
  [
    "Waits for, or error",
    (run) => h("span.hint", { title: short(withoutCommand(run.why), 600) }, short(withoutCommand(run.why), 200)),
  ],
  ["#Cost", (run) => run.usage.requests > 0 && cost(run.usage)],
  ["#Took", (run) => run.ended && between(run.accepted, run.ended)],
  ["#Accepted", (run) => ago(run.accepted)],
];

const WIDTHS = [240, 96, 130, 130, 0, 110, 70, 100];

/** @param {RunRow[] | undefined} runs @param {string} [whenEmpty] */
export function runTable(runs, whenEmpty) {
  return table({ name: "Runs", columns: COLUMNS, key: (run) => run.id, widths: WIDTHS }, runs, whenEmpty);
}

/** @param {Values} values @returns {View} */
export function runsPage(values) {
  /** @type {SteadyPage<RunRow>} */
  const page = new SteadyPage();
  const { form, text, choice } = filtersOf("runs", values);
  const fields = [...Object.entries(FIELDS), ...Object.entries(RARE_FIELDS).filter(([name]) => values[name])];
  const none = () => {
    if (page.shown?.cursor) return "None of the runs searched so far match. Older ones may.";
    return values.cursor ? "No older run matches." : "No run matches.";
  };
  return {
    async load() {
      const { hours, ...wanted } = values;
      const since = Number(hours) > 0 ? new Date(Math.max(now() - Number(hours) * 3_600_000, 0)).toISOString() : null;
      page.take(await get("dashboard/runs", { ...wanted, since }));
    },
    view: () => [
      heading("Runs"),
      form(
        choice("status", "Status", [["", "Any"], ...STATUSES.map((status) => [status, status])]),
        choice("hours", "Accepted", PERIODS),
        choice("children", "Child runs", CHILDREN),
        fields.map(([name, label]) => text(name, label)),
      ),
      card(null, runTable(page.shown?.items, none()), pager("runs", values, page.shown?.cursor)),
      page.notice(),
    ],
  };
}
