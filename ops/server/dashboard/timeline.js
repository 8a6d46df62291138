// A run's journal as steps, each with its attempts.

import { h } from "./dom.js";
import { between, clock, cost, count, now, plural, short, tokens } from "./format.js";
import { badge, runLink, value } from "./widgets.js";

const MODES = { screen: "Screening", reconcile: "Reconciling", report: "Reporting" };
const NOTES = {
  cancelled: "Cancelled",
  retried: "Requeued",
  discarded: "Discarded",
  signalled: "A signal came",
  files: "Files were written",
  joined: "Joined the active run",
  context: "The context was summarised",
};

function byWhom({ by, token, reason } = {}) {
  return [by && ` by ${by}`, token && ` with the token ${token}`, reason && `: ${reason}`].filter(Boolean).join("");
}

function changedFiles({ written, removed, count: total }) {
  return `Changed ${plural(total, "file")}: ${short([...written, ...removed.map((path) => `-${path}`)].join(", "), 300)}`;
}

// What a moment adds to its step's story, if anything.
function sentence(moment) {
  switch (moment.type) {
    case "parked":
      return "Parked";
    case "uncertain":
      return "Nobody knows whether it took effect";
    case "asked":
      return "Asked for approval";
    case "decided":
      return `${moment.decision[0].toUpperCase()}${moment.decision.slice(1)}${byWhom(moment.data ?? {})}`;
    case "resolved":
      return `Resolved as ${moment.decision.replace("_", " ")}${byWhom(moment.data)}`;
    case "not_done":
      return `The reconciler found no trace${moment.believed ? "" : ", but it is too early to be sure"}`;
    case "waiting":
      return moment.data && `Waits for ${moment.data}`;
    case "received":
      return `Received a signal: ${short(moment.data, 300)}`;
    case "late":
      return `Attempt ${moment.attempt} reported too late to count: ${short(moment.data, 300)}`;
    case "document":
      return `Changed the document ${short(moment.data?.name)}: ${short(moment.data?.patch ?? moment.data, 300)}`;
    case "files":
      return moment.volume === "workspace" && changedFiles(moment.data);
    case "spawned":
      return [
        `Started ${plural(moment.total, "run")} of ${moment.name}: `,
        moment.children.map((id) => [runLink(id), " "]),
      ];
    default:
      return null;
  }
}

function gather(moments, run) {
  const rows = [];
  const steps = new Map();
  const stepOf = (id, time) => {
    if (!steps.has(id)) rows.push(steps.set(id, { id, time, attempts: [], story: [] }).get(id));
    return steps.get(id);
  };
  const asked = new Map();
  for (const moment of moments) {
    if (moment.type === "input" && moment.kind !== "agent") asked.set("1", moment.data);
    if (!moment.step || moment.type === "context") {
      rows.push(moment);
      continue;
    }
    // A wait or a child has an operation's id, and belongs to the tool around it.
    const around = ["received", "spawned"].includes(moment.type) ? moment.step.replace(/\.[^.]*$/, "") : moment.step;
    const step = stepOf(around, moment.time);
    const attempt = step.attempts.at(-1);
    if (moment.type === "intent") {
      const nested = /\.[0-9a-f]{16}$/.test(step.id);
      if (nested && moment.data) asked.set(step.id, moment.data.args ?? moment.data);
      else if (moment.data) asked.set(step.id, moment.data);
      Object.assign(step, { nested, kind: moment.harness ? "harness" : moment.kind, name: nested ? (moment.data?.name ?? step.name) : moment.name });
      if (attempt) attempt.end ??= { time: moment.time };
      step.attempts.push(moment);
      step.story.push(moment);
      delete moment.end;
    } else if (["marker", "aborted", "waiting", "asked", "not_done"].includes(moment.type) && attempt && !attempt.end) {
      attempt.end = moment;
    }
    if (moment.type === "marker") step.marker = moment;
    moment.calls?.forEach((call, index) => {
      asked.set(`${step.id}${step.id.includes("r") ? "c" : "."}${index + 1}`, call.arguments);
    });
    if (sentence(moment)) step.story.push(moment);
  }
  for (const live of run.steps.filter((each) => each.run_id === run.id)) {
    const step = stepOf(live.step, live.since);
    Object.assign(step, {
      live,
      name: step.name ?? live.name,
      kind: step.kind ?? (live.kind === "model" ? "agent" : "tool"),
    });
  }
  for (const step of steps.values()) step.arguments = asked.get(step.id) ?? step.live?.arguments ?? undefined;
  return rows;
}

function endOf(attempt) {
  const end = attempt.end;
  if (!end) return ["info", "running"];
  if (end.type === "marker") return end.ok ? ["good", "done"] : ["bad", "gave an error"];
  return end.type === "aborted" ? ["bad", end.why ?? end.cause] : ["quiet", ""];
}

function storyLine(moment) {
  if (moment.type !== "intent") return h("li", h("span.when", clock(moment.time)), h("div", sentence(moment)));
  const [tone, words] = endOf(moment);
  const what = MODES[moment.mode] ?? `Attempt ${moment.attempt}${moment.resumed ? ", resumed" : ""}`;
  return h(
    "li",
    h("span.when", clock(moment.time)),
    h(
      "div",
      h("strong", what),
      h("span.hint", ` on ${moment.worker}, ${between(moment.time, moment.end?.time)} `),
      h(`span.ink.${tone}`, words),
      moment.end?.output && value("Its last output", moment.end.output),
      moment.end?.traceback && value("Traceback", moment.end.traceback, { whole: true }),
    ),
  );
}

function stepRow(step, span) {
  const { marker, live } = step;
  const status = live?.status ?? (marker ? (marker.ok ? "done" : "failed") : "cancelled");
  const tries = step.attempts.at(-1)?.attempt ?? 0;
  const share = (time) => (100 * ((time ? Date.parse(time) : span.end) - span.start)) / (span.end - span.start);
  const bars = step.attempts.map((attempt) =>
    h(`i.${endOf(attempt)[0]}`, {
      style: { left: `${share(attempt.time)}%`, width: `${share(attempt.end?.time) - share(attempt.time)}%` },
    }),
  );
  const name =
    step.kind === "agent" && !step.nested ? "Model request" : `${step.kind === "undo" ? "Undo " : ""}${short(step.name, 60)}`;
  const gist = marker?.calls ? marker.text || marker.calls.map((call) => call.name).join(", ") : step.arguments;
  return h(
    `details.step.${step.nested ? "nested" : ""}`,
    { "data-key": step.id, open: status !== "done" },
    h(
      "summary",
      h("span.id.hint", step.nested ? "↳" : step.id),
      h("span.what", h("strong", name), h("span.hint", short(gist, 100))),
      h("span.hint", tries > 1 && plural(tries, "attempt")),
      badge(status),
      h("span.bars", bars),
      h("span.hint.number", marker && between(step.time, marker.time)),
    ),
    h(
      "div.story",
      h("ol", step.story.map(storyLine)),
      h(
        "div.values",
        value("Arguments", step.arguments),
        marker?.text && value("Reply", marker.text),
        marker?.calls?.map((call, index) =>
          value(
            `Call of ${short(call.name)}${marker.rejected[index + 1] ? `, refused: ${marker.rejected[index + 1]}` : ""}`,
            call.arguments,
          ),
        ),
        marker &&
          !marker.calls &&
          value(marker.ok ? "Result" : "Error", marker.data, { tone: marker.ok ? "good" : "bad" }),
        live?.status === "running" && live.output && value("Output so far", live.output),
      ),
      marker?.usage && h("p.hint", `Tokens: ${tokens(marker.usage)}. Cost: ${cost(marker.usage)}.`),
    ),
  );
}

function momentRow(moment) {
  const row = (...content) => h("div.moment", h("span.when", clock(moment.time)), h("div", content));
  if (moment.type === "input") {
    const files =
      moment.files?.length > 0 && h("p.hint", `${count(moment.files.length)} attached: ${moment.files.join(", ")}`);
    return row(value(moment.kind === "agent" ? "Prompt" : "Input", moment.data), files);
  }
  if (moment.type === "ended") return row("Ended ", badge(moment.status));
  const detail = typeof moment.data === "string" ? `: ${short(moment.data, 300)}` : byWhom(moment.data ?? {});
  return row(h("strong", NOTES[moment.type] ?? moment.type), moment.problem ? `: ${moment.problem}` : detail);
}

export function timeline(moments, run) {
  const start = Date.parse(run.accepted);
  const running = run.steps.some((step) => step.status === "running");
  const span = { start, end: Math.max(running ? now() : Date.parse(moments.at(-1)?.time ?? run.accepted), start + 1) };
  return h(
    "div.timeline",
    gather(moments, run).map((row) => (row.attempts ? stepRow(row, span) : momentRow(row))),
  );
}
