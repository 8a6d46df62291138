// What an operator can do. What cannot be taken back asks first.

import { parse, post, viewer } from "./api.js";
import { h } from "./dom.js";
import { plural } from "./format.js";
import { value } from "./widgets.js";

function toast(text, tone) {
  const note = h(`div.toast.${tone}`, text);
  document.getElementById("toasts").append(note);
  setTimeout(() => note.remove(), tone === "bad" ? 12000 : 4000);
}

// Resolves to the form's fields, or to null if the operator turns back.
function ask({ title, text, shown, fields, confirm, tone = "primary" }) {
  return new Promise((resolve) => {
    const form = h(
      "form",
      { method: "dialog" },
      h("h2", title),
      h("p", text),
      shown,
      fields,
      h(
        "label",
        "Reason",
        h("input", { name: "reason", placeholder: "Optional. It goes into the journal.", autofocus: true }),
      ),
      h(
        "div.buttons",
        h("button", { type: "button", onclick: () => dialog.close() }, "Back"),
        h(`button.${tone}`, { value: "yes" }, confirm),
      ),
    );
    const dialog = h("dialog", form);
    dialog.addEventListener("close", () => {
      const given = Object.fromEntries(new FormData(form));
      dialog.remove();
      resolve(dialog.returnValue === "yes" ? { ...given, reason: given.reason || null } : null);
    });
    document.body.append(dialog);
    dialog.showModal();
  });
}

// `act` does it, and returns what to tell the operator.
function button(label, act, { tone = "", role = "operate", question } = {}) {
  if (!viewer.may(role)) return null;
  const element = h(`button.${tone}`, { type: "button" }, label);
  element.addEventListener("click", async () => {
    const answer = question ? await ask({ confirm: label, ...question() }) : {};
    if (!answer) return;
    element.disabled = true;
    try {
      toast(await act(answer), "good");
    } catch (error) {
      toast(error.message, "bad");
    }
    element.disabled = false;
    window.dispatchEvent(new Event("perdure-changed"));
  });
  return element;
}

export function requeue(choice, label = "Requeue", tone = "primary") {
  const act = async () => `Requeued ${plural((await post("v1/parked/requeue", choice)).runs.length, "run")}`;
  return button(label, act, { tone });
}

export function discard(choice, label = "Discard") {
  const act = async (note) =>
    `Discarded ${plural((await post("v1/parked/discard", { ...choice, ...note })).runs.length, "run")}`;
  const text = "A discarded run fails, its effects are compensated where its tools say how, and its session goes on.";
  return button(label, act, { question: () => ({ title: "Give this work up?", text, tone: "danger" }) });
}

export function retry(run) {
  return button("Retry", async () => (await post(`v1/runs/${run.id}/retry`)) && "Resumed from the failed step", {
    tone: "primary",
  });
}

export function cancel(run) {
  const act = async ({ reason, compensate }) => {
    const { changed } = await post(`v1/runs/${run.id}/cancel`, { reason, compensate: Boolean(compensate) });
    return changed ? "Cancelled" : "The run had already ended";
  };
  const question = () => ({
    title: "Cancel this run?",
    text: "Its children stop too. A call that must not run twice is allowed to finish.",
    fields: h("label.check", h("input", { type: "checkbox", name: "compensate" }), "Also undo its finished effects"),
    tone: "danger",
  });
  return button("Cancel run", act, { role: "produce", question });
}

export function decide(id, tool, args) {
  const choice = (verb, label, told, text, tone) =>
    button(label, async (note) => (await post(`v1/approvals/${id}/${verb}`, note)) && told, {
      tone: tone === "primary" ? tone : "",
      question: () => ({ title: `${label} ${tool}?`, text, shown: value("Arguments", args, { whole: true }), tone }),
    });
  return [
    choice("deny", "Deny", "Denied", "The call is not made, and the model is told your reason.", "danger"),
    choice("approve", "Approve", "Approved", "The call is made once, with exactly these arguments.", "primary"),
  ];
}

function resultOf(text) {
  try {
    return text ? parse(text) : null;
  } catch {
    return text;
  }
}

export function resolve(step) {
  const choice = (decision, label, text, fields = () => null) =>
    button(
      label,
      async ({ reason, result }) =>
        (await post(`v1/uncertain/${step.id}/resolve`, { decision, reason, result: resultOf(result) })) && "Resolved",
      {
        question: () => ({
          title: `${step.name}: ${label.toLowerCase()}?`,
          text,
          shown: value("Idempotency key", step.idempotency_key),
          fields: fields(),
          confirm: "Confirm",
        }),
      },
    );
  const result = () =>
    h("label", "Result", h("input", { name: "result", placeholder: "What the call returned, as text or JSON" }));
  return [
    choice("fail", "Treat as failed", "It is not made again. The model is told that it failed, or the task fails."),
    choice("not_done", "It did not happen", "The call is made again. If it did take effect, it then happens twice."),
    choice("done", "It happened", "The run goes on with the result that you give.", result),
  ];
}

export function pauseOrResume(queue) {
  const [verb, label, told] = queue.paused ? ["resume", "Resume", "Resumed"] : ["pause", "Pause", "Paused"];
  const act = async () => (await post(`v1/queues/${queue.name}/${verb}`)) && `${told} ${queue.name}`;
  return button(label, act, { tone: queue.paused ? "primary" : "" });
}
