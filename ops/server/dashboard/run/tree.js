// What has been read of a run and of those of its descendants that are open.

import { get, Refused } from "../lib/api.js";
import { reload } from "../lib/dom.js";
import { Journal, LiveText } from "../lib/journal.js";
import { Folds } from "./folds.js";
import { readBelow } from "./standing.js";
import { hasRunningStep } from "./steps.js";

export const CHILDREN_A_PAGE = 25;
export const FEW_CHILDREN = 5;
// A map that is larger is counted at most a tenth of the time, to spare Redis.
const [LARGE, REST_FACTOR] = [1000, 10];
const OPENED_AT_FIRST = 8;
const LATER_PAGES = 10;
export const ENTRIES_AT_ONCE = 50_000;
const OPERATIONS_A_REQUEST = 100;
const ENDED = new Set(["done", "failed", "cancelled"]);

/** The children of one operation, and which of them are wanted. */
export class Children {
  offset = 0;
  onlyFailures = false;
  /** @type {Brood | undefined} */
  found;
  /** What `found` answers, and until when that will do. */
  answered = "";
  freshUntil = 0;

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
  /** Only for the top of the page. @type {Below | undefined} */
  below;
  folds = new Folds();
  mostEntries = ENTRIES_AT_ONCE;
  /** By the id of their entry. @type {Map<string, Children>} */
  operations = new Map();
  /** The children that are open, or were closed. @type {Map<string, RunNode | null>} */
  nodes = new Map();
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
    return Boolean(this.run && hasRunningStep(this.run));
  }

  /** @param {string} id */
  toggleChild(id) {
    this.nodes.set(id, this.nodes.get(id) ? null : new RunNode(id, this.room));
  }

  /**
   * @param {number} retriesAbove A retry of the top run starts children again that had ended.
   * @param {RunRow} [row] As its parent lists it.
   */
  async load(retriesAbove = 0, row = undefined) {
    if (!(row?.ended && row.ended === this.run?.ended) || this.journal.more) await this.#loadOwn();
    this.#dropOldPasses();
    const { moments } = this.journal;
    for (const moment of moments) {
      if (moment.type === "spawned" && !this.operations.has(moment.id))
        this.operations.set(moment.id, new Children(moment));
    }
    const retries = retriesAbove + moments.filter(({ type }) => type === "retried").length;
    // A large map takes a while to count, and the others need not wait for it.
    const bySize = Map.groupBy(this.operations.values(), (each) => (each.total > LARGE ? each : null));
    const loads = [...bySize.values()].map((operations) => this.#loadBelow(operations, retries));
    [this.below] = await Promise.all([!row && this.run && loads.length ? readBelow(this.run) : undefined, ...loads]);
    // What has been read is drawn first, and the rest follows.
    if (this.journal.more && moments.length < this.mostEntries) {
      this.journal.wantMore(LATER_PAGES);
      setTimeout(reload);
    }
  }

  // A task that restarts keeps only its last two passes, and their children.
  #dropOldPasses() {
    const { moments } = this.journal;
    const last = moments.filter((moment) => moment.restarts).at(-2);
    for (const old of last ? moments.splice(1, moments.indexOf(last)) : []) this.operations.delete(old.id);
  }

  // The journal must be no older than the run, or a step that has just finished would be in neither.
  async #loadOwn() {
    const isFirst = !this.run;
    /** @type {[Run, unknown]} */
    const [run] = await Promise.all([get(`v1/runs/${this.id}`), isFirst && this.journal.readOn()]);
    const last = this.journal.moments.at(-1);
    const isWhole = isFirst && run.ended && last?.type === "ended";
    await Promise.all([isWhole || this.journal.readOn(), hasRunningStep(run) && this.live.readOn()]);
    this.run = run;
  }

  /** @param {Children[]} operations @param {number} retries */
  async #loadBelow(operations, retries) {
    const due = operations.filter(
      (each) => each.answered !== `${retries} ${each.wanted}` || Date.now() > each.freshUntil,
    );
    while (due.length) {
      const some = due.splice(0, OPERATIONS_A_REQUEST);
      const [wanted, started] = [some.map((each) => each.wanted), Date.now()];
      /** @type {Brood[]} */
      const found = await get(`dashboard/runs/${this.id}/children`, { operation: wanted });
      for (const [at, each] of some.entries()) {
        const hasEnded = Object.keys(found[at].counts).every(
          (state) => ENDED.has(state) || (state === "archived" && !each.isOpen),
        );
        const rest = hasEnded ? Infinity : each.total > LARGE ? REST_FACTOR * (Date.now() - started) : -1;
        Object.assign(each, { found: found[at], answered: `${retries} ${wanted[at]}`, freshUntil: Date.now() + rest });
      }
    }
    const shown = operations.filter((each) => each.isOpen);
    for (const { id } of shown.flatMap((each) => (each.total === 1 && each.found?.items) || [])) {
      if (!this.nodes.has(id) && this.room.left-- > 0) this.toggleChild(id);
    }
    const rows = shown.flatMap((each) => each.found?.items ?? []);
    await Promise.all(
      rows.map((row) =>
        this.nodes
          .get(row.id)
          ?.load(retries, row)
          .catch((error) => this.#closeGone(row.id, error)),
      ),
    );
  }

  /** @param {string} id @param {unknown} error */
  #closeGone(id, error) {
    if (!(error instanceof Refused && error.status === 404)) throw error;
    this.nodes.set(id, null);
    for (const each of this.operations.values()) each.answered = "";
  }
}
