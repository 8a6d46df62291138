// What is stuck and why, and then how the fleet is doing.

import { get } from "../lib/api.js";
import { chart } from "../lib/chart.js";
import { h } from "../lib/dom.js";
import { bytes, count, duration, plural } from "../lib/format.js";
import { health } from "../lib/health.js";
import { viewer } from "../lib/viewer.js";
import { card, empty, heading, link } from "../lib/widgets.js";
import { findings } from "./findings.js";
import { queueTable } from "./fleet.js";

const KEPT_SAMPLES = 900;
const RATE_SAMPLES = 5;
const GROUPS = 50;

/** @param {Fleet} fleet @param {NodeInfo[]} nodes */
function tiles(fleet, nodes) {
  /** @param {"delayed" | "running" | "queued"} field */
  const sum = (field) => fleet.queues.reduce((total, queue) => total + queue[field], 0);
  const oldest = Math.max(0, ...fleet.queues.map((queue) => queue.oldest_seconds));
  const processes = fleet.workers.reduce((total, worker) => total + worker.processes, 0);
  const used = fleet.memory.used_memory ?? nodes.reduce((total, node) => total + (node.used_memory ?? 0), 0);
  const limit = fleet.memory.maxmemory ? `of ${bytes(fleet.memory.maxmemory)}` : "no limit set";
  /** @param {string | false} href @param {string} name @param {string} figure @param {string} detail */
  const tile = (href, name, figure, detail) =>
    h(href ? "a.tile" : "div.tile", { href }, h("span", name), h("b", figure), h("span.hint", detail));
  return h(
    "div.tiles",
    tile(
      link("runs", { status: "unfinished" }),
      "Unfinished runs",
      count(fleet.pending),
      `${plural(sum("delayed"), "step")} delayed`,
    ),
    tile(
      link("runs", { status: "running" }),
      "Running steps",
      count(sum("running")),
      fleet.orphaned ? `${count(fleet.orphaned)} on silent workers` : "all under lease",
    ),
    tile(link("queues"), "Queued steps", count(sum("queued")), oldest ? `oldest ${duration(oldest)}` : "no wait"),
    tile(link("workers"), "Workers", count(fleet.workers.length), plural(processes, "process", "processes")),
    tile(
      viewer.cluster && link("nodes"),
      "Redis memory",
      used ? bytes(used) : "unknown",
      viewer.cluster ? `on ${plural(nodes.length, "node")}` : limit,
    ),
  );
}

/** @param {Sample[]} samples @param {number} end */
function charts(samples, end) {
  /** @typedef {(name: keyof Sample, tone: Tone) => import("../lib/chart.js").Series} MakeSeries */
  /** @type {MakeSeries} */
  const level = (name, tone) => ({ name, tone, points: samples.map((each) => [each.time, each[name]]) });
  /** @type {MakeSeries} */
  const rate = (name, tone) => ({
    name,
    tone,
    points: samples.slice(1).map((each, index) => {
      const before = samples[Math.max(index + 1 - RATE_SAMPLES, 0)];
      return [each.time, Math.round((Math.max(each[name] - before[name], 0) * 60_000) / (each.time - before.time))];
    }),
  });
  return h(
    "div.charts",
    chart("Runs ended per minute", [rate("done", "good"), rate("failed", "bad"), rate("cancelled", "quiet")], end),
    chart("Steps", [level("running", "info"), level("queued", "warn"), level("parked", "bad")], end),
  );
}

/** @returns {View} */
export function overviewPage() {
  /** @type {Parameters<typeof findings>[1] | undefined} */
  let read;
  return {
    async load() {
      const before = read?.samples ?? [];
      /** @type {[Trouble, Page<ParkedGroup>, NodeInfo[]]} */
      const [trouble, groups, nodes] = await Promise.all([
        get("dashboard/trouble", { since: before.at(-1)?.time }),
        get("v1/parked/groups", { limit: GROUPS }),
        viewer.cluster ? get("dashboard/nodes") : [],
      ]);
      read = { trouble, nodes, groups: groups.items, samples: [...before, ...trouble.samples].slice(-KEPT_SAMPLES) };
    },
    view() {
      const { fleet } = health;
      if (!fleet || !read) return [heading("Overview"), empty("Loading…")];
      return [
        heading("Overview"),
        h("div.findings", [findings(fleet, read)]),
        tiles(fleet, read.nodes),
        charts(read.samples, fleet.time),
        card("Queues", queueTable(fleet.queues)),
      ];
    },
  };
}
