// A run's journal as rows: its steps with their attempts, its children, and what else happened, in order.

/** @typedef {{start: Moment, end?: Moment}} Attempt */
/**
 * @typedef {object} Step
 * @property {"step"} row
 * @property {string} key
 * @property {string} id
 * @property {string} time
 * @property {string} name
 * @property {number} depth 1 for a step inside a tool or a harness.
 * @property {Attempt[]} attempts
 * @property {Moment[]} story
 * @property {unknown} [arguments]
 * @property {Moment} [marker]
 * @property {StepInfo} [live]
 * @property {string} [stopped] When its run ended, if that found it unfinished.
 * @property {boolean} [isOver] A later row has the same step, after a retry.
 */
/** @typedef {Step | {row: "children" | "note", key: string, moment: Moment}} Row */

const ENDS_AN_ATTEMPT = new Set(["marker", "aborted", "waiting", "asked", "not_done", "uncertain", "parked"]);
const STOPPED_BY = new Set(["cancelled", "parent", "erased"]);
const UNSTARTED_SHOWN = 200;

/** @param {Run} run */
export function hasRunningStep(run) {
  return run.steps.some((step) => step.status === "running");
}

/** Whether it is the top of a tree, which a run from `ctx.start` also is. @param {Run} run */
export function isTop(run) {
  return !run.parent_id || run.detached;
}

/** A wait or a child has an operation's id, and belongs to the tool around it. @param {string} operation */
export function toolOf(operation) {
  return operation.replace(/\.[^.]*$/, "");
}

/** @param {string} request @param {number} index */
export function callOf(request, index) {
  return `${request}${request.includes("r") ? "c" : "."}${index + 1}`;
}

/** Whether it is a `ctx.step`, a question or the like, whose intent has its name. @param {string} id */
export function isNamed(id) {
  return /\.[0-9a-f]{16}$/.test(id);
}

/** The approval of a call that a harness makes itself is a step of its own. @param {string} id */
function isApproval(id) {
  return /^1\.r\d+a\d+$/.test(id);
}

/** @param {Moment} intent */
function nameOf({ step, data, question, harness, kind, name = "" }) {
  if (question) return "Question";
  if (isApproval(step ?? "")) return `Approval of ${name}`;
  if (isNamed(step ?? "")) return data?.name;
  return kind === "agent" && !harness ? "Model request" : kind === "undo" ? `Undo ${name}` : name;
}

/** @param {Moment[]} moments @param {Run} run @param {boolean} isWhole Whether the journal was read to its end. */
export function gather(moments, run, isWhole) {
  /** @type {Row[]} */
  const rows = [];
  /** @type {Map<string, Step>} */
  const steps = new Map();
  /** @type {Map<string, unknown>} */
  const asked = new Map();
  /** The rows that had come to a stop before the latest retry. @type {Set<Step>} */
  let retried = new Set();

  /** The last row of each tool that has steps or children inside it. @type {Map<Step, Row>} */
  const lastInside = new Map();
  /** @type {Row | undefined} */
  let lastOuter;

  /** Calls made together begin before what is inside any of them. @param {Row} row @param {string | null} toolId */
  function place(row, toolId) {
    const tool = toolId === null ? undefined : steps.get(toolId);
    if (tool && tool !== lastOuter) rows.splice(rows.lastIndexOf(lastInside.get(tool) ?? tool) + 1, 0, row);
    else rows.push(row);
    if (tool) lastInside.set(tool, row);
    else if (row.row === "step") lastOuter = row;
  }

  /** @param {string} id @param {string} time */
  function add(id, time) {
    const before = steps.get(id);
    if (before) before.isOver = true;
    const depth = Number(isNamed(id) || id.startsWith("1.r"));
    /** @type {Step} */
    const step = {
      row: "step",
      key: `${before?.key ?? id}.`,
      id,
      time,
      depth,
      attempts: [],
      story: [],
      name: before?.name ?? id,
    };
    step.arguments = before?.arguments ?? asked.get(id);
    steps.set(id, step);
    place(step, depth ? toolOf(id) : null);
    return step;
  }

  for (const moment of moments) {
    const { type, step: id } = moment;
    if (type === "input" && moment.kind !== "agent") asked.set("1", moment.data);
    if (moment.restarts) asked.set(String(Number(id) + 1), moment.data);
    if (type === "ended") {
      for (const step of steps.values())
        if (!step.marker && step.story.at(-1)?.cause !== "failed") step.stopped ??= moment.time;
    }
    if (type === "retried") retried = new Set([...steps.values()].filter((step) => step.attempts.at(-1)?.end));
    if (!id || type === "context" || type === "spawned") {
      const isSpawn = id && type === "spawned";
      place({ row: isSpawn ? "children" : "note", key: moment.id, moment }, isSpawn ? toolOf(id) : null);
      continue;
    }
    const own = type === "received" ? toolOf(id) : id;
    let step = steps.get(own) ?? add(own, moment.time);
    if (type === "intent" && (retried.has(step) || step.marker)) step = add(own, moment.time);
    const attempt = step.attempts.at(-1);
    if (type === "intent") {
      step.name = nameOf(moment) ?? step.name;
      if (moment.data && step.name !== "Model request")
        step.arguments = moment.question ? moment.data.args?.[0] : isNamed(id) ? moment.data.args : moment.data;
      if (attempt) attempt.end ??= moment;
      step.attempts.push({ start: moment });
    } else if (attempt && ENDS_AN_ATTEMPT.has(type)) attempt.end ??= moment;
    if (type === "marker") step.marker = moment;
    for (const [index, call] of (moment.calls ?? []).entries()) asked.set(callOf(id, index), call.arguments);
    step.story.push(moment);
  }

  let room = isWhole ? UNSTARTED_SHOWN : 0;
  for (const live of run.steps.filter((each) => each.run_id === run.id)) {
    let step = steps.get(live.step);
    const isRequeued = step && retried.has(step) && ["queued", "running"].includes(live.status);
    if ((!step || isRequeued) && room-- > 0) {
      step = add(live.step, live.since);
      if (step.name === step.id) step.name = live.kind === "model" ? "Model request" : live.name;
    }
    if (step) Object.assign(step, { live, arguments: step.arguments ?? live.arguments ?? undefined });
  }
  return rows;
}

/** @param {Step} step @param {Run} run @param {boolean} isWhole @returns {[Tone | "", string]} A tone and a label. */
export function statusOf(step, run, isWhole) {
  const decision = step.story.findLast(({ type }) => type === "decided")?.decision;
  if (step.marker?.ok) return ["good", step.marker.question ? "answered" : isApproval(step.id) ? "approved" : "done"];
  if (step.marker) return ["bad", decision && decision !== "approved" ? decision : "failed"];
  if (step.live && step.live.status !== "failed") return ["", step.live.status];
  const last = step.story.findLast(({ type }) => ["intent", "aborted", "parked", "resolved", "decided"].includes(type));
  if (last?.type === "aborted" && last.question) return ["quiet", last.cause === "failed" ? "expired" : "withdrawn"];
  if (last?.type === "parked" && step.isOver) return ["bad", "parked"];
  if (last?.type === "aborted" && last.cause === "failed") return ["bad", "failed"];
  if (last?.decision === "fail") return ["bad", "failed"];
  if (last?.decision === "denied" || last?.decision === "expired") return ["bad", last.decision];
  if (!isWhole && !step.isOver) return ["quiet", "not read yet"];
  if (last?.type === "parked" || (last?.type === "aborted" && !STOPPED_BY.has(last.cause ?? "")))
    return ["bad", "failed"];
  // The journal is read after the run, so it may have a step that began in between.
  if (!(step.live || step.isOver || run.ended || step.attempts.at(-1)?.end)) return ["info", "running"];
  return ["quiet", (run.stopping ?? run.status) === "cancelled" ? "cancelled" : "stopped"];
}
