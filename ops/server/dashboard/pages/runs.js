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
const FIELDS = { agent: "Agent or task", session: "Session", principal: "Principal", label: "Label=value" };
// These are shown once a link or the search has set them.
const RARE_FIELDS = { tenant: "Tenant", batch: "Batch", key: "Key", parent: "Parent run" };

/** @type {import("../lib/widgets.js").Column<RunRow>[]} */
const COLUMNS = [
  ["Run", (run) => [h("div.name", filterLink("agent", run.name)), runLink(run.id)]],
  ["Status", runBadge],
  [
    "Session and parent",
    ({ id, session_id, parent_id }) => [
      session_id !== id && session_id !== parent_id && h("div", sessionLink(session_id)),
      parent_id && h("div.parent.hint", "child of ", runLink(parent_id)),
    ],
  ],
  ["Waits for, or error", (run) => h("div.hint.two-lines", short(withoutCommand(run.why), 200))],
  ["#Cost", (run) => run.usage.requests > 0 && cost(run.usage)],
  ["#Accepted", (run) => [ago(run.accepted), run.ended && h("div.hint", `took ${between(run.accepted, run.ended)}`)]],
];
const WIDTHS = [200, 108, 256, 0, 128, 104];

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
