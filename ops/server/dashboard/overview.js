// What is stuck and why, and then how the fleet is doing.

import * as actions from "./actions.js";
import { get } from "./api.js";
import { groupTitle } from "./attention.js";
import { chart } from "./chart.js";
import { fill, h, region } from "./dom.js";
import { queueTable } from "./fleet.js";
import { bytes, count, duration, plural, short } from "./format.js";
import { card, heading, link } from "./widgets.js";

const KEPT_SAMPLES = 900;
const RATE_SAMPLES = 5;
const SLOW_SECONDS = 60;
const FULL_SHARE = 0.8;

function finding(tone, title, detail, ...controls) {
  return h(`div.finding.${tone}`, h("div", h("strong", title), h("div.hint", detail)), h("div.buttons", controls));
}

function findings(now, groups) {
  const review = (tab) => h("a.button", { href: link("attention", { tab }) }, "Review");
  const found = groups.map((group) =>
    finding(
      "bad",
      `${plural(group.count, "step")} parked: ${groupTitle(group)}`,
      short(group.latest?.error, 200),
      review("parked"),
      actions.requeue({ group: group.id }, group.count > 1 ? `Requeue all ${count(group.count)}` : "Requeue"),
    ),
  );
  if (now.uncertain) {
    const detail = "Each may or may not have taken effect, and holds up its session until someone checks.";
    found.push(finding("warn", plural(now.uncertain, "uncertain call"), detail, review("uncertain")));
  }
  for (const queue of now.queues) {
    const waiting = plural(queue.queued + queue.due, "step");
    if (queue.paused) {
      found.push(finding("warn", `Queue ${queue.name} is paused`, `${waiting} waiting.`, actions.pauseOrResume(queue)));
    } else if (queue.demand && !queue.workers) {
      const detail = `${plural(queue.demand, "step")} waiting. Start one: perdure worker MODULE:app --queues ${queue.name}`;
      found.push(finding("bad", `No worker serves queue ${queue.name}`, detail));
    } else if (queue.oldest_seconds > SLOW_SECONDS) {
      const detail = `${waiting} waiting, the first for over ${Math.floor(queue.oldest_seconds / 60)} min. Add workers, or raise --concurrency.`;
      found.push(finding("warn", `Queue ${queue.name} is falling behind`, detail));
    }
  }
  if (now.memory.maxmemory && now.memory.used_memory > FULL_SHARE * now.memory.maxmemory) {
    found.push(
      finding("bad", "Redis is running out of memory", "At its limit, new runs are refused. Raise maxmemory."),
    );
  }
  if (now.approvals) {
    found.push(
      finding(
        "info",
        `${plural(now.approvals, "call")} awaiting approval`,
        "Their runs hold no worker meanwhile.",
        review("approvals"),
      ),
    );
  }
  return found.length
    ? found
    : finding("good", "Nothing is stuck", "No step is parked or uncertain, and every queue with work has a worker.");
}

function tiles(now) {
  const sum = (field) => now.queues.reduce((total, queue) => total + queue[field], 0);
  const oldest = Math.max(0, ...now.queues.map((queue) => queue.oldest_seconds));
  const processes = now.workers.reduce((total, worker) => total + worker.processes, 0);
  const { used_memory: used, maxmemory: limit } = now.memory;
  const tile = (href, name, figure, detail) =>
    h("a.tile", { href }, h("span", name), h("b", figure), h("span.hint", detail));
  return [
    tile(
      link("runs", { status: "unfinished" }),
      "Unfinished runs",
      count(now.pending),
      `${plural(sum("delayed"), "step")} delayed`,
    ),
    tile(
      link("runs", { status: "running" }),
      "Running steps",
      count(sum("running")),
      now.orphaned ? `${count(now.orphaned)} on silent workers` : "all under lease",
    ),
    tile(link("queues"), "Queued steps", count(sum("queued")), oldest ? `oldest ${duration(oldest)}` : "no wait"),
    tile(
      link("workers"),
      "Workers",
      count(now.workers.length),
      `${count(processes)} ${processes === 1 ? "process" : "processes"}`,
    ),
    tile(null, "Redis memory", used ? bytes(used) : "unknown", limit ? `of ${bytes(limit)}` : "no limit set"),
  ];
}

function charts(samples, end) {
  const level = (name, tone, field) => ({ name, tone, points: samples.map((each) => [each.time, each[field]]) });
  const rate = (name, tone, field) => ({
    name,
    tone,
    points: samples.slice(1).map((each, index) => {
      const before = samples[Math.max(index + 1 - RATE_SAMPLES, 0)];
      return [each.time, Math.round((Math.max(each[field] - before[field], 0) * 60_000) / (each.time - before.time))];
    }),
  });
  return [
    chart(
      "Runs ended per minute",
      [rate("done", "good", "done"), rate("failed", "bad", "failed"), rate("cancelled", "quiet", "cancelled")],
      end,
    ),
    chart(
      "Steps",
      [level("running", "info", "running"), level("queued", "warn", "queued"), level("parked", "bad", "parked")],
      end,
    ),
  ];
}

export function overviewPage(page) {
  const [stuck, figures, drawn, queues] = [region("div.findings"), region("div.tiles"), h("div.charts"), region()];
  let samples = [];
  page.append(heading("Overview"), stuck, figures, drawn, card("Queues", queues));
  return async () => {
    const [fleet, groups] = await Promise.all([
      get("dashboard/fleet", { since: samples.at(-1)?.time ?? 0 }),
      get("v1/parked/groups", { limit: 5 }),
    ]);
    if (!fleet.now) return;
    samples = [...samples, ...fleet.samples].slice(-KEPT_SAMPLES);
    const found = findings(fleet.now, groups.items);
    stuck.show(
      [found].flat().map((each) => each.textContent),
      () => found,
    );
    figures.show({ ...fleet.now, time: null }, tiles);
    queues.show(fleet.now.queues, queueTable);
    fill(drawn, charts(samples, fleet.now.time));
  };
}
