// One run: where it stands, and its tree over time.

import { cancelAction, pauseAction, rerunAction, retryAction, signalAction } from "../actions/runs.js";
import { h } from "../lib/dom.js";
import { ago, between, cost, count, plural, tokens } from "../lib/format.js";
import { health } from "../lib/health.js";
import {
  card,
  empty,
  facts,
  filterLink,
  heading,
  link,
  runBadge,
  runLink,
  sessionLink,
  value,
} from "../lib/widgets.js";
import { standing } from "./standing.js";
import { isTop } from "./steps.js";
import { RunNode } from "./tree.js";
import { waterfall } from "./waterfall.js";

/** @param {Run} run */
function controls(run) {
  // A child's journal, documents and files are in a session of its own.
  const session = link("session", { id: isTop(run) ? run.session_id : run.id });
  return [
    h("a.button", { href: session }, run.kind === "agent" ? "Conversation" : "Documents and files"),
    run.ended
      ? isTop(run) && [rerunAction(run), run.status === "failed" && retryAction(run)]
      : [!run.stopping && [signalAction(run), pauseAction(run)], run.stopping !== "cancelled" && cancelAction(run)],
  ];
}

/** @param {Run} run @param {RunNode} node */
function summary(run, node) {
  const { progress, usage } = run;
  const input = node.journal.moments.find(({ type }) => type === "input");
  const hasChildren = node.operations.size > 0 || node.journal.moments.some((moment) => moment.started);
  return card(
    null,
    facts([
      ["Kind", run.kind],
      ["Session", sessionLink(run.session_id)],
      ["Principal", filterLink("principal", run.principal)],
      ["Tenant", run.tenant !== run.principal && filterLink("tenant", run.tenant)],
      ["Batch", filterLink("batch", run.batch)],
      [
        "Labels",
        Object.keys(run.labels).length > 0 &&
          Object.entries(run.labels).map((pair) => [filterLink("label", pair.join("=")), " "]),
      ],
      ["Parent", run.parent_id && runLink(run.parent_id)],
      ["Children", hasChildren && h("a", { href: link("runs", { parent: run.id }) }, "As a list")],
      ["Joined", run.joined_id && runLink(run.joined_id)],
      ["Priority", run.priority || null],
      [
        "Progress",
        progress && [
          count(progress.done),
          progress.total !== null && ` of ${count(progress.total)}`,
          " ",
          progress.message,
        ],
      ],
      ["Accepted", ago(run.accepted)],
      ["Took", run.ended && between(run.accepted, run.ended)],
      ["Tokens", usage.requests > 0 && tokens(usage)],
      ["Cost", usage.requests > 0 && `${cost(usage)} for ${plural(usage.requests, "request")}`],
    ]),
    h(
      "div.values",
      value(run.kind === "agent" ? "Prompt" : "Input", input?.data || undefined),
      Object.keys(run.metadata).length > 0 && value("Metadata", run.metadata),
      run.status === "done" && value("Result", run.result, { tone: "good" }),
    ),
  );
}

/** @param {Values} _ @param {string} id @returns {View} */
export function runPage(_, id) {
  const node = new RunNode(id);
  return {
    load: () => node.load(),
    isLive: () => node.isRunning && !node.operations.size,
    view() {
      const { run } = node;
      if (!run) return [heading("Run"), !health.failure && empty("Loading…")];
      return [
        heading(run.name, h("span.id", run.id), controls(run), runBadge(run)),
        h("div.findings", [standing(run, node.below)]),
        summary(run, node),
        card("Timeline", waterfall(node, run)),
      ];
    },
  };
}
