// What a run waits for, or how it ended, with the buttons that move it on.

import { parkedActions, parkedTitle } from "../actions/parked.js";
import { answerAction, approvalActions, resolveActions } from "../actions/steps.js";
import { h } from "../lib/dom.js";
import { plural, short, withoutCommand } from "../lib/format.js";
import { finding, runLink, withRunLinks } from "../lib/widgets.js";

const SHOWN = 20;

/** @param {Pick<Question, "id" | "run_id" | "question" | "choices">} asked */
export function openQuestion(asked) {
  return finding(asked.id, "info", "It waits for an answer", short(asked.question, 300), answerAction(asked));
}

/** @param {Run} run @param {StepInfo} step */
function ofStep(run, step) {
  const where = step.run_id !== run.id && [" In ", runLink(step.run_id), "."];
  if (step.status === "parked") {
    return finding(
      step.id,
      "bad",
      `Parked: ${parkedTitle(step)}`,
      [short(step.error, 600), where],
      parkedActions([step]),
    );
  }
  if (step.status === "uncertain") {
    return finding(
      step.id,
      "warn",
      `Did ${step.name} take effect?`,
      [short(step.error, 600), where],
      resolveActions(step),
    );
  }
  if (step.waits_for.includes(`perdure approvals approve ${step.id}`)) {
    const controls = approvalActions({ ...step, tool: step.name });
    return finding(step.id, "info", `May ${step.name} go ahead?`, h("code", short(step.arguments, 300)), controls);
  }
  if (step.kind !== "question" || !step.waits_for.includes(step.id)) return null;
  const [question, choices] = /** @type {{args?: [string, string[] | null]}} */ (step.arguments).args ?? ["", null];
  return openQuestion({ ...step, question, choices });
}

/** @param {Run} run */
export function standing(run) {
  const words = withRunLinks(withoutCommand(run.waits_for ?? run.error));
  if (run.status === "done") return null;
  if (run.status === "failed") return finding("ended", "bad", "It failed", words);
  if (run.status === "cancelled") return finding("ended", "quiet", "It was cancelled", words);

  const waits = run.steps.map((step) => ofStep(run, step)).filter(Boolean);
  const parked = run.steps.filter((step) => step.status === "parked");
  const stopping = `It is stopping, and will end as ${run.stopping}`;
  return [
    run.stopping && finding("stopping", "warn", stopping, ["It waits for ", words]),
    run.paused && finding("paused", "warn", "It is paused", "No more steps of it or its descendants start."),
    !(run.stopping || run.paused || waits.length) && finding("waits", "info", "Waiting for", words),
    parked.length > 1 &&
      finding("parked", "bad", `${plural(parked.length, "step")} parked`, null, parkedActions(parked)),
    waits.slice(0, SHOWN),
    waits.length > SHOWN &&
      h("p.hint", `${plural(waits.length - SHOWN, "more step waits", "more steps wait")} for a person.`),
  ];
}
