// The decisions that a step waits for: an approval, an answer, or what became of an uncertain call.

import { post } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { nameOfStep } from "../lib/format.js";
import { facts, value } from "../lib/widgets.js";
import { action, Unfit } from "./dialog.js";
import { choiceField, valueField } from "./fields.js";

/** @param {string} run */
function ofRun(run) {
  return facts([["Run", h("span.id", run)]]);
}

/** @param {Pick<Approval, "id" | "run_id" | "tool" | "arguments">} request */
export function approvalActions({ id, run_id, tool, arguments: given }) {
  const shown = () => [ofRun(run_id), value("Arguments", given, { whole: true })];
  const editable = given?.constructor === Object ? Object.entries(given) : [];
  /** @param {string} verb @param {object} body @param {string} told */
  const send = (verb, body, told) => post(`v1/approvals/${id}/${verb}`, body).then(() => `${told} ${tool}`);

  /** @returns {import("./dialog.js").Asked} */
  function edit() {
    const fields = editable.map(([name, initial]) => ({ name, ...valueField(name, { initial }) }));
    const text = "The arguments are checked again. If they do not fit, the call comes back for approval.";
    return {
      title: `Edit and approve ${tool}?`,
      content: [h("p", text), ofRun(run_id), fields.map((field) => field.element)],
      confirm: "Approve",
      act(note) {
        const changed = fields.filter((field) => field.isChanged()).map((field) => [field.name, field.read()]);
        if (!changed.length) throw new Unfit("Nothing is changed. Edit an argument, or go back and press Approve.");
        return send("approve", { ...note, arguments: Object.fromEntries(changed) }, "Edited and approved");
      },
    };
  }
  return [
    action(
      "Deny",
      () => ({
        title: `Deny ${tool}?`,
        content: [h("p", "The call is not made, and the model is told your reason."), shown()],
        act: (note) => send("deny", note, "Denied"),
        isDangerous: true,
      }),
      { subject: tool },
    ),
    editable.length > 0 && action("Edit and approve", edit, { subject: tool }),
    action(
      "Approve",
      () => ({
        title: `Approve ${tool}?`,
        content: [h("p", "The call is made once, with exactly these arguments."), shown()],
        act: (note) => send("approve", note, "Approved"),
      }),
      { isMain: true, subject: tool },
    ),
  ];
}

/** @param {Pick<Question, "id" | "run_id" | "question" | "choices">} asked */
export function answerAction({ id, run_id, question, choices }) {
  /** @returns {import("./dialog.js").Asked} */
  function prepare() {
    const field = choices ? choiceField("Answer", choices) : valueField("Answer");
    return {
      title: "Answer this question?",
      content: [ofRun(run_id), value("Question", question, { whole: true }), field.element],
      act: (note) => post(`v1/questions/${id}/answer`, { ...note, value: field.read() }).then(() => "Answered"),
    };
  }
  return action("Answer", prepare, { role: "produce", isMain: true });
}

/** @param {StepInfo} step */
export function resolveActions(step) {
  /** @param {string} decision @param {string} label @param {string} text */
  function choice(decision, label, text) {
    /** @returns {import("./dialog.js").Asked} */
    function prepare() {
      const field = decision === "done" ? valueField("Result") : null;
      const call = [
        value("Idempotency key", step.idempotency_key),
        value("Arguments", step.arguments ?? undefined, { whole: true }),
      ];
      return {
        title: `${nameOfStep(step)}: ${label.toLowerCase()}?`,
        content: [h("p", text), call, field?.element],
        confirm: "Confirm",
        act: (note) =>
          post(`v1/uncertain/${step.id}/resolve`, { ...note, decision, result: field?.read() }).then(
            () => `Resolved ${nameOfStep(step)}`,
          ),
      };
    }
    return action(label, prepare, { subject: step.name });
  }
  return [
    choice("fail", "Treat as failed", "It is not made again. The model is told that it failed, or the task fails."),
    choice(
      "not_done",
      "It did not happen",
      "The call is made again, unless its run is stopping. If it did take effect, it then happens twice.",
    ),
    choice("done", "It happened", "The result that you give is stored as the call's own."),
  ];
}
