// What a run waits for, or how it ended, with the buttons that move it on.

import { parkedActions, parkedTitle, treeActions } from "../actions/parked.js";
import { answerAction, approvalActions, resolveActions } from "../actions/steps.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { nameOfStep, plural, short, withoutCommand } from "../lib/format.js";
import { finding, runLink, withRunLinks } from "../lib/widgets.js";

const SHOWN = 20;

/** @param {Run} run @returns {Promise<Below> | undefined} */
export function readBelow(run) {
  return run.ended ? undefined : get(`dashboard/runs/${run.joined_id ?? run.id}/below`);
}

/** @param {StepInfo} step */
function isHeld({ status }) {
  return status === "parked" || status === "uncertain";
}

/** @param {Run} run @param {StepInfo} step */
function ofStep(run, step) {
  const [name, where] = [nameOfStep(step), step.run_id !== run.id && h("div.hint", "In ", runLink(step.run_id))];
  const why = [short(step.error, 600), where];
  if (step.status === "parked")
    return finding(step.id, "bad", `Parked: ${parkedTitle({ ...step, name })}`, why, parkedActions(step));
  if (step.status === "uncertain")
    return finding(step.id, "warn", `Did ${name} take effect?`, why, resolveActions(step));
  if (step.waits_for.includes(`perdure approvals approve ${step.id}`)) {
    const controls = approvalActions({ ...step, tool: step.name });
    return finding(
      step.id,
      "info",
      `May ${step.name} go ahead?`,
      [h("code", short(step.arguments, 300)), where],
      controls,
    );
  }
  if (step.kind !== "question" || !step.waits_for.includes(step.id)) return null;
  const [question, choices] = /** @type {{args?: [string, string[] | null]}} */ (step.arguments).args ?? ["", null];
  return finding(
    step.id,
    "info",
    "It waits for an answer",
    [short(question, 300), where],
    answerAction({ ...step, question, choices }),
  );
}

/** @param {Run} run @param {Below} below */
export function standing(run, below = { steps: [], held: 0, more: false }) {
  const words = withRunLinks(withoutCommand(run.waits_for ?? run.error));
  if (run.status === "done") return null;
  if (run.status === "failed") return finding("ended", "bad", "It failed", words);
  if (run.status === "cancelled") return finding("ended", "quiet", "It was cancelled", words);

  // The run's own list has a sample of its descendants' steps, which differs at each reading.
  const id = run.joined_id ?? run.id;
  const own = run.steps.filter((step) => step.run_id === id);
  const steps = [...own, ...below.steps].sort((a, b) => Number(isHeld(b)) - Number(isHeld(a)));
  const waits = steps.map((step) => ofStep(run, step)).filter(Boolean);
  const held = below.held + own.filter(isHeld).length;
  const controls = (held > SHOWN || steps.some(({ status }) => status === "parked")) && treeActions(id);
  const stopping = `It is stopping, and will end as ${run.stopping}`;
  return [
    run.stopping && finding("stopping", "warn", stopping, ["It waits for ", words]),
    run.paused && finding("paused", "warn", "It is paused", "No more steps of it or its descendants start."),
    !(run.stopping || run.paused || waits.length) && finding("waits", "info", "Waiting for", words),
    held > 1 && finding("held", "bad", `${plural(held, "step")} parked or uncertain`, null, controls),
    waits.slice(0, SHOWN),
    (waits.length > SHOWN || below.more) && h("p.hint", `Only ${SHOWN} are shown here. Needs attention has them all.`),
  ];
}
