// Requeue, accept or discard parked steps: exactly those that were on the page.

import { get, post, Refused } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, date, nameOfStep, plural, short } from "../lib/format.js";
import { value } from "../lib/widgets.js";
import { action, Unfit } from "./dialog.js";

const LISTED = 8;
/** @type {Record<string, [what: string, advice: string] | undefined>} */
const CAUSES = {
  crash: ["crashes its process", "Fix the crash and deploy, then requeue."],
  hang: ["hangs", "Fix the hang or raise its timeout, then requeue."],
  lost: ["takes its whole worker down", "Look for a memory limit on the host, then requeue."],
  exhausted: ["has spent its retries", "Requeue once the service that it calls is back."],
  quota: ["has spent its model's quota", "Raise the quota, then requeue."],
  environment: [
    "cannot work in its surroundings",
    "Fix the key, the model's name or the missing library, then requeue.",
  ],
  code: ["has an error in its code", "Fix the workflow and deploy, then requeue."],
  mismatch: ["does not match its journal", "Deploy code that fits and requeue, or accept what is stored."],
  unknown: ["is unknown to the workers", "Deploy a worker that knows the name and requeue, or discard a misspelt one."],
  corrupt: ["has corrupt data", "Run perdure doctor, then requeue or discard."],
  failed: ["could not be undone", "Requeue, or undo the effect by hand and discard."],
};
const VERBS = {
  discard: {
    label: "Discard",
    told: "Discarded",
    text: "The whole run of each fails, its effects are compensated where its tools say how, and its session goes on.",
  },
  accept: {
    label: "Accept",
    told: "Accepted the stored result of",
    text: "The workflow goes on with the stored result, although its code now asks for something else there.",
  },
  requeue: {
    label: "Requeue",
    told: "Requeued",
    text: "Each runs again with fresh retries. Other parked steps stay parked.",
  },
};

const UNDOING_DISCARDED =
  "Where the step undoes an effect, that is given up for good: the effect stands until you undo it by hand.";

/** @typedef {keyof typeof VERBS} Verb */

/** @param {{name: string, cause: string | null}} parked */
export function parkedTitle({ name, cause }) {
  return `${name} ${CAUSES[cause ?? ""]?.[0] ?? "could not be run"}`;
}

/** @param {string} cause */
export function advice(cause) {
  return CAUSES[cause]?.[1];
}

/** @param {StepInfo[]} steps @param {number} total */
function covered(steps, total) {
  const lines = steps
    .slice(0, LISTED)
    .map((step) => h("li", h("span.id", step.run_id), ` ${nameOfStep(step)} `, h("code", short(step.arguments, 60))));
  return [
    h("ul.covered", lines, total > lines.length && h("li", `and ${count(total - lines.length)} more`)),
    total === 1 && value("Error", steps[0]?.error ?? undefined, { tone: "bad", whole: true }),
  ];
}

/** @param {Verb} verb @param {StepInfo[]} steps The first few. @param {number} total @param {object} choice @param {Child} [scope] */
function asked(verb, steps, total, choice, scope) {
  const { label, told, text } = VERBS[verb];
  const undoings = verb === "discard" ? steps.filter((step) => step.kind === "compensation").length : 0;
  const said = [(!undoings || undoings < steps.length) && h("p", text), undoings > 0 && h("p", UNDOING_DISCARDED)];
  /** @param {import("./dialog.js").Note} note */
  async function act(note) {
    /** @type {{runs: string[]}} */
    const { runs } = await post(`v1/parked/${verb}`, { ...choice, ...note }).catch((error) => {
      const isChanged = error instanceof Refused && error.status === 409 && verb !== "accept";
      throw isChanged
        ? new Unfit("Nothing was done, because these are no longer all parked. Go back and look again.")
        : error;
    });
    return `${told} ${plural(runs.length, "run")}`;
  }
  return {
    title: `${label} ${plural(total, "parked step")}?`,
    content: [scope, covered(steps, total), said],
    act,
    isDangerous: verb !== "requeue",
  };
}

/** @param {string | null} cause @returns {Verb[]} */
function verbsFor(cause) {
  return cause === "mismatch" ? ["discard", "accept", "requeue"] : ["discard", "requeue"];
}

/** @param {Verb} verb @param {number} total */
function labelOf(verb, total) {
  return VERBS[verb].label + (total > 1 ? ` all ${count(total)}` : "");
}

/** @param {ParkedGroup} group */
export function groupActions(group, verbs = verbsFor(group.cause)) {
  const choice = { group: group.id, until: group.until };
  return verbs.map((verb) => {
    async function prepare() {
      /** @type {Page<StepInfo>} */
      const { items } = await get("v1/parked", { ...choice, limit: LISTED });
      const scope = h(
        "p",
        h("strong", parkedTitle(group)),
        `. Steps that parked after ${date(group.until)} are left alone.`,
      );
      return asked(verb, items, group.count, { ...choice, expect: group.count }, scope);
    }
    return action(labelOf(verb, group.count), prepare, { isMain: verb === "requeue", subject: parkedTitle(group) });
  });
}

/** @param {StepInfo} step */
export function parkedActions(step) {
  return verbsFor(step.cause).map((verb) =>
    action(VERBS[verb].label, () => asked(verb, [step], 1, { steps: [step.id] }), {
      isMain: verb === "requeue",
      subject: step.run_id,
    }),
  );
}

/** The page may show only some of them, so they are counted for the dialog. @param {string} run */
export function treeActions(run) {
  return verbsFor(null).map((verb) => {
    async function prepare() {
      /** @type {{count: number, until: string, items: StepInfo[]}} */
      const { count, until, items } = await get(`dashboard/runs/${run}/parked`);
      if (!count) throw new Refused(409, "None of its steps is parked now.");
      return asked(verb, items, count, { runs: [run], until, expect: count });
    }
    return action(`${VERBS[verb].label} all parked`, prepare, { isMain: verb === "requeue" });
  });
}
