// The list of runs, and its filters.

import { get } from "./api.js";
import { h, region } from "./dom.js";
import { ago, between, cost, short, withoutCommand } from "./format.js";
import { badge, card, heading, link, pager, runLink, table } from "./widgets.js";

const STATUSES = ["unfinished", "queued", "running", "waiting", "uncertain", "parked", "done", "failed", "cancelled"];
const PERIODS = [
  ["", "Any time"],
  ["1", "Last hour"],
  ["24", "Last day"],
  ["168", "Last week"],
];
const RUN_ID = /^run_[0-9a-f]{20}$/;

function filters(values) {
  const choice = (name, label, options) =>
    h(
      "label",
      label,
      h(
        "select",
        { name },
        options.map(([value, text]) => h("option", { value, selected: value === values[name] }, text)),
      ),
    );
  const text = (name, label) => h("label", label, h("input", { name, value: values[name] }));
  const form = h(
    "form.filters",
    choice("status", "Status", [["", "Any"], ...STATUSES.map((status) => [status, status])]),
    choice("hours", "Accepted", PERIODS),
    text("agent", "Agent or task"),
    text("session", "Session or run id"),
    text("principal", "Principal"),
    text("batch", "Batch"),
    h("button", "Filter"),
  );
  const apply = (event) => {
    event.preventDefault();
    const given = Object.fromEntries(new FormData(form));
    location.hash = RUN_ID.test(given.session.trim()) ? link(`runs/${given.session.trim()}`) : link("runs", given);
  };
  form.addEventListener("submit", apply);
  for (const select of form.querySelectorAll("select")) select.addEventListener("change", apply);
  return form;
}

function why(run) {
  const held = run.steps.find((step) => step.status === run.status && ["parked", "uncertain"].includes(step.status));
  return held?.error ?? withoutCommand(run.waits_for ?? run.error);
}

const COLUMNS = [
  ["Run", (run) => runLink(run.id)],
  ["Status", (run) => badge(run.status)],
  ["Name", (run) => h("a.plain", { href: link("runs", { agent: run.name }) }, run.name)],
  [
    "Session",
    (run) =>
      run.session_id !== run.id &&
      h("a.plain", { href: link("runs", { session: run.session_id }) }, short(run.session_id, 28)),
  ],
  ["Waits for, or error", (run) => h("span.hint", short(why(run), 80))],
  ["#Cost", (run) => run.usage.requests > 0 && cost(run.usage)],
  ["#Took", (run) => run.ended && between(run.accepted, run.ended)],
  ["#Accepted", (run) => ago(run.accepted)],
];

export function runsPage(page, values) {
  const list = region();
  page.append(heading("Runs"), filters(values), card(null, list));
  return async () => {
    const { hours, ...wanted } = values;
    const since = Number(hours) ? new Date(Date.now() - hours * 3_600_000).toISOString() : null;
    list.show(await get("v1/runs", { ...wanted, since }), ({ items, cursor }) => [
      table(COLUMNS, items, cursor ? "None of the runs searched so far match. Older ones may." : "No run matches."),
      pager("runs", values, cursor),
    ]);
  };
}
