// What has been read of a run and of those of its descendants that are open.

import { get } from "../lib/api.js";
import { Journal, LiveText } from "../lib/journal.js";

export const CHILDREN_A_PAGE = 25;
const FEW_CHILDREN = 5;
const OPENED_AT_FIRST = 8;
const OPERATIONS_A_REQUEST = 100;
const ENDED = new Set(["done", "failed", "cancelled", "archived"]);

/** The children of one operation, and which of them are wanted. */
export class Children {
  offset = 0;
  onlyFailures = false;
  /** @type {Brood | undefined} */
  found;
  /** What `found` answers, if it cannot change. */
  settled = "";

  /** @param {Moment} moment */
  constructor(moment) {
    this.moment = moment;
    this.total = moment.total ?? 0;
    this.isOpen = this.total <= FEW_CHILDREN;
  }

  get wanted() {
    return [
      this.moment.step,
      this.total,
      this.offset,
      this.isOpen ? CHILDREN_A_PAGE : 0,
      Number(this.onlyFailures),
    ].join();
  }
}

export class RunNode {
  /** @type {Run | undefined} */
  run;
  /** By the id of their entry. @type {Map<string, Children>} */
  operations = new Map();
  /** The children that are open, or were closed. @type {Map<string, RunNode | null>} */
  below = new Map();
  /** Which rows are open. One that opened by itself stays so, or the page would jump. @type {Map<string, boolean>} */
  opened = new Map();

  /** @param {string} id @param {{left: number}} room How many more runs of the tree may open by themselves. */
  constructor(id, room = { left: OPENED_AT_FIRST }) {
    this.id = id;
    this.room = room;
    this.journal = new Journal(`dashboard/runs/${id}/timeline`);
    this.live = new LiveText(id);
  }

  get isRunning() {
    return Boolean(this.run?.steps.some((step) => step.status === "running"));
  }

  /** @param {string} id */
  toggleChild(id) {
    this.below.set(id, this.below.get(id) ? null : new RunNode(id, this.room));
  }

  /** @param {number} retriesAbove A retry of the top run starts children again that had ended. */
  async load(retriesAbove = 0) {
    /** @type {Run} */
    const run = await get(`v1/runs/${this.id}`);
    const isRunning = run.steps.some((step) => step.status === "running");
    await Promise.all([this.journal.readOn(), isRunning && this.live.readOn()]);
    this.run = run;
    const { moments } = this.journal;
    for (const moment of moments) {
      if (moment.type === "spawned" && !this.operations.has(moment.id))
        this.operations.set(moment.id, new Children(moment));
    }
    const retries = retriesAbove + moments.filter(({ type }) => type === "retried").length;
    await this.#loadOperations(retries);
    const shown = [...this.operations.values()].filter((each) => each.isOpen);
    for (const { id } of shown.flatMap((each) => (each.total <= FEW_CHILDREN && each.found?.items) || [])) {
      if (!this.below.has(id) && this.room.left-- > 0) this.toggleChild(id);
    }
    const open = shown.flatMap((each) => each.found?.items ?? []).map(({ id }) => this.below.get(id));
    await Promise.all(open.map((node) => node?.load(retries)));
  }

  /** @param {number} retries */
  async #loadOperations(retries) {
    const due = [...this.operations.values()].filter((each) => each.settled !== `${retries} ${each.wanted}`);
    while (due.length) {
      const some = due.splice(0, OPERATIONS_A_REQUEST);
      const wanted = some.map((each) => each.wanted);
      /** @type {Brood[]} */
      const found = await get(`dashboard/runs/${this.id}/children`, { operation: wanted });
      for (const [at, each] of some.entries()) {
        each.found = found[at];
        each.settled = Object.keys(found[at].counts).every((state) => ENDED.has(state))
          ? `${retries} ${wanted[at]}`
          : "";
      }
    }
  }
}
