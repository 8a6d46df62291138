// What is stuck or going wrong, the worst first.

import { queueAction } from "../actions/fleet.js";
import { groupActions, parkedTitle } from "../actions/parked.js";
import { h } from "../lib/dom.js";
import { count, duration, plural, short, withoutCommand } from "../lib/format.js";
import { health } from "../lib/health.js";
import { finding, link, runLink } from "../lib/widgets.js";

const SLOW_SECONDS = 60;
const FULL_SHARE = 0.8;
const PAUSED_SHOWN = 10;
const RECENT_MINUTES = 10;

/** @param {string} page @param {Query} values */
function review(page, values = {}) {
  return h("a.button", { href: link(page, values) }, "Review");
}

/** @param {Fleet} fleet @param {ParkedGroup[]} groups */
function parked(fleet, groups) {
  const others = fleet.parked - groups.reduce((total, group) => total + group.count, 0);
  return [
    ...groups.map((group) =>
      finding(
        `parked ${group.id}`,
        "bad",
        `${plural(group.count, "step")} parked: ${parkedTitle(group)}`,
        short(group.latest?.error, 200),
        review("attention", { tab: "parked" }),
        groupActions(group, ["requeue"]),
      ),
    ),
    others > 0 &&
      finding(
        "parked",
        "bad",
        `${plural(others, "more step")} parked`,
        "In other groups.",
        review("attention", { tab: "parked" }),
      ),
  ];
}

/** @param {Trouble} trouble */
function setbacks({ setbacks, unseen }) {
  return setbacks.map(({ kind, count, example }) => {
    const steps = `${unseen ? "At least " : ""}${plural(count, "step")} of ${example.name}`;
    const isUnknown = kind === "unknown";
    const title = isUnknown
      ? `${steps} waiting for a worker that can run ${count > 1 ? "them" : "it"}`
      : `${steps} being retried after a failure`;
    const detail = short((!isUnknown && example.error) || `It waits for ${withoutCommand(example.waits_for)}`, 300);
    return finding(
      `${kind} ${example.name}`,
      isUnknown ? "bad" : "warn",
      title,
      detail,
      review(`runs/${example.run_id}`),
    );
  });
}

/** The list of failed runs is in the order of their starts, so the counters add the old runs that failed just now.
 * @param {Fleet} fleet @param {Trouble} trouble @param {Sample[]} samples */
function failures(fleet, { failures }, samples) {
  const since = fleet.time - RECENT_MINUTES * 60_000;
  const listed = failures.filter((run) => Date.parse(run.ended) > since);
  const counted = (samples.at(-1)?.failed ?? 0) - (samples.find((sample) => sample.time > since)?.failed ?? Infinity);
  const total = Math.max(listed.length, counted);
  if (total <= 0) return null;
  const title = `${total > 1 ? "At least " : ""}${plural(total, "run")} failed in the last ${RECENT_MINUTES} minutes`;
  const detail = listed[0] && `${listed[0].name}: ${short(listed[0].error, 200)}`;
  return finding("failed", "warn", title, detail, review("runs", { status: "failed" }));
}

/** @param {Trouble} trouble */
function standingStill({ paused, unrestored }) {
  const links = paused.slice(-PAUSED_SHOWN).map((id) => [runLink(id), " "]);
  const archive = "No worker has brought them back. One needs PERDURE_ARCHIVE_URL, and an archive that answers.";
  return [
    paused.length > 0 &&
      finding("paused", "warn", `${plural(paused.length, "run")} paused`, ["Their sessions wait behind them: ", links]),
    unrestored > 0 && finding("archive", "bad", `${plural(unrestored, "session")} wanted from the archive`, archive),
  ];
}

/** @param {Queue} queue */
function ofQueue(queue) {
  const [key, waiting] = [`queue ${queue.name}`, plural(queue.queued + queue.due + queue.limited, "step")];
  const late = Math.max(queue.oldest_seconds, queue.timer_lag_seconds);
  if (queue.paused)
    return finding(key, "warn", `Queue ${queue.name} is paused`, `${waiting} waiting.`, queueAction(queue));
  if (!queue.workers && (queue.demand || queue.delayed)) {
    const work = queue.demand
      ? `${plural(queue.demand, "step")} waiting`
      : `${plural(queue.delayed, "step")} due later`;
    const detail = `${work}. Start one: perdure worker MODULE:app --queues ${queue.name}`;
    return finding(key, queue.demand ? "bad" : "warn", `No worker serves queue ${queue.name}`, detail);
  }
  if (late > SLOW_SECONDS) {
    const detail = `${waiting} waiting, the first for ${duration(late)}. Add workers, or raise --concurrency.`;
    return finding(key, "warn", `Queue ${queue.name} is falling behind`, detail);
  }
  const limited = `${plural(queue.limited, "step")} held back on queue ${queue.name}`;
  return queue.limited > 0 && finding(key, "info", limited, "By a limit of the app's, or by a provider's rate limit.");
}

/** @param {Fleet} fleet @param {NodeInfo[]} nodes */
function ofServers(fleet, nodes) {
  const memories = [
    { name: "Redis", used: fleet.memory.used_memory, most: fleet.memory.maxmemory },
    ...nodes.map((node) => ({ name: `The node ${node.address}`, used: node.used_memory, most: node.max_memory })),
  ];
  const leftOut = new Map(fleet.workers.flatMap((worker) => Object.entries(worker.left_out)));
  return [
    fleet.moving && finding("moving", "bad", "This namespace is moving to a cluster", "It takes no writes here."),
    ...memories.map(
      ({ name, used, most }) =>
        Boolean(used && most && used > FULL_SHARE * most) &&
        finding(
          name,
          "bad",
          `${name} is running out of memory`,
          "At its limit, new runs are refused. Raise maxmemory.",
        ),
    ),
    fleet.orphaned > 0 &&
      finding(
        "silent",
        "warn",
        `${plural(fleet.orphaned, "step")} on silent workers`,
        "A live worker takes them back.",
      ),
    ...[...leftOut].map(([agent, why]) =>
      finding(`lacks ${agent}`, "warn", `A worker cannot run ${agent}`, short(why, 300), review("workers")),
    ),
  ];
}

/** @param {Fleet} fleet */
function forPeople({ uncertain, approvals, questions }) {
  const [doubt, idle] = [
    "Each may or may not have taken effect, and holds up its session.",
    "Their runs hold no worker meanwhile.",
  ];
  /** @param {string} tab @param {Tone} tone @param {string} title @param {string} detail */
  const some = (tab, tone, title, detail) => finding(tab, tone, title, detail, review("attention", { tab }));
  return [
    uncertain > 0 && some("uncertain", "warn", plural(uncertain, "uncertain call"), doubt),
    approvals > 0 && some("approvals", "info", `${plural(approvals, "call")} awaiting approval`, idle),
    questions > 0 && some("questions", "info", `${plural(questions, "question")} awaiting an answer`, idle),
  ];
}

/** @param {number} unseen */
function allClear(unseen) {
  if (health.warning)
    return finding("clear", "quiet", "It is not known whether anything is stuck", "This page is out of date.");
  if (!unseen)
    return finding(
      "clear",
      "good",
      "Nothing is stuck",
      "No step waits for a person or is failing, and every queue with work has a worker.",
    );
  const detail = `The steps at both ends of each queue and of its timers are fine. The ${count(unseen)} between them were not looked at.`;
  return finding("clear", "info", "No trouble was found", detail);
}

/** @param {Fleet} fleet @param {{groups: ParkedGroup[], trouble: Trouble, samples: Sample[], nodes: NodeInfo[]}} read */
export function findings(fleet, { groups, trouble, samples, nodes }) {
  const found = [
    ...parked(fleet, groups),
    ...ofServers(fleet, nodes),
    ...setbacks(trouble),
    ...standingStill(trouble),
    failures(fleet, trouble, samples),
    ...fleet.queues.map(ofQueue),
    ...forPeople(fleet),
  ].filter((each) => each instanceof Element);
  /** @param {Element} each */
  const rank = (each) => ["bad", "warn", "info"].findIndex((tone) => each.classList.contains(tone));
  return found.length ? found.sort((a, b) => rank(a) - rank(b)) : allClear(trouble.unseen);
}
