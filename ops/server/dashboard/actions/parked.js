// Requeue, accept or discard parked steps: exactly those that were on the page.

import { get, post, Refused } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, date, plural, short } from "../lib/format.js";
import { value } from "../lib/widgets.js";
import { action, Unfit } from "./dialog.js";

const LISTED = 8;
const MOST_STEPS = 1000;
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
    .map((step) => h("li", h("span.id", step.run_id), ` ${step.name} `, h("code", short(step.arguments, 60))));
  return [
    h("ul.covered", lines, total > lines.length && h("li", `and ${count(total - lines.length)} more`)),
    total === 1 && value("Error", steps[0]?.error ?? undefined, { tone: "bad", whole: true }),
  ];
}

/** @param {Verb} verb @param {number} total @param {object} choice @param {Child} shown */
function asked(verb, total, choice, shown) {
  const { label, told, text } = VERBS[verb];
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
    content: [shown, h("p", text)],
    act,
    isDangerous: verb !== "requeue",
  };
}

/** @param {(string | null)[]} causes @returns {Verb[]} */
function verbsFor(causes) {
  return causes.every((cause) => cause === "mismatch") ? ["discard", "accept", "requeue"] : ["discard", "requeue"];
}

/** @param {Verb} verb @param {number} total */
function labelOf(verb, total) {
  return VERBS[verb].label + (total > 1 ? ` all ${count(total)}` : "");
}

/** @param {ParkedGroup} group */
export function groupActions(group, verbs = verbsFor([group.cause])) {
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
      return asked(verb, group.count, { ...choice, expect: group.count }, [scope, covered(items, group.count)]);
    }
    return action(labelOf(verb, group.count), prepare, { isMain: verb === "requeue", subject: parkedTitle(group) });
  });
}

/** @param {StepInfo[]} parked */
export function parkedActions(parked) {
  const steps = parked.slice(0, MOST_STEPS);
  return verbsFor(steps.map((step) => step.cause)).map((verb) =>
    action(
      steps.length < parked.length ? `${VERBS[verb].label} ${count(steps.length)}` : labelOf(verb, steps.length),
      () => asked(verb, steps.length, { steps: steps.map((step) => step.id) }, covered(steps, steps.length)),
      { isMain: verb === "requeue", subject: steps[0].run_id },
    ),
  );
}
