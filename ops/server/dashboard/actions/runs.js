// What an operator can do to a run or a session.

import { get, post, refusal, within } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { plural, short, withoutCommand } from "../lib/format.js";
import { patch } from "../lib/patch.js";
import { facts, link } from "../lib/widgets.js";
import { action, input, Unfit } from "./dialog.js";
import { valueField } from "./fields.js";

/** @typedef {import("./dialog.js").Asked} Asked */

/** @param {Run} run @param {string} text */
function about(run, text) {
  return [facts([[run.name, h("span.id", run.joined_id ?? run.id)]]), h("p", text)];
}

/** @param {Run} run @param {string} verb @param {object} body */
async function changes(run, verb, body) {
  /** @type {{changed: boolean}} */
  const { changed } = await post(`v1/runs/${run.id}/${verb}`, body);
  return changed;
}

/** @param {Run} run */
export function retryAction(run) {
  /** @returns {Asked} */
  const prepare = () => ({
    title: "Retry this run?",
    content: about(run, "It goes on from the step that failed. Finished steps do not run again."),
    act: (note) => changes(run, "retry", note).then(() => "Resumed from the failed step"),
  });
  return action("Retry", prepare, { isMain: true });
}

/** @param {Run} run */
export function cancelAction(run) {
  /** @returns {Asked} */
  function prepare() {
    const compensate = input({ type: "checkbox" });
    return {
      title: "Cancel this run?",
      content: [
        about(run, "Its children stop too. A call that must not run twice is allowed to finish."),
        h("label.check", compensate, "Also undo its finished effects"),
      ],
      isDangerous: true,
      async act(note) {
        if (!(await changes(run, "cancel", { ...note, compensate: compensate.checked })))
          return "The run had already ended";
        /** @type {Run | null} */
        const after = await get(`v1/runs/${run.id}`).catch(() => null);
        if (after?.ended) return `The run has ended as ${after.status}`;
        return `The run is stopping${after ? `. It waits for ${withoutCommand(after.waits_for)}` : ""}`;
      },
    };
  }
  return action("Cancel run", prepare, { role: "produce" });
}

/** @param {Run} run */
export function pauseAction(run) {
  const [verb, label, told, text] = run.paused
    ? ["resume", "Resume", "Resumed", "It and its descendants go on."]
    : ["pause", "Pause", "Paused", "No more steps of it or its descendants start. Running ones finish."];
  return action(label, () => ({
    title: `${label} this run?`,
    content: about(run, text),
    act: async (note) => ((await changes(run, verb, note)) ? told : "Nothing changed: it was so already, or has ended"),
  }));
}

/** @param {Run} run */
export function signalAction(run) {
  /** @returns {Asked} */
  function prepare() {
    const name = input({ required: true, value: /the signal '([^'\\]+)'/.exec(run.waits_for ?? "")?.[1] });
    const payload = valueField("Payload", { startsWithNothing: true });
    return {
      title: "Send a signal?",
      content: [
        about(run, "A wait for this name takes it, now or later."),
        h("label", "Signal", name),
        payload.element,
      ],
      confirm: "Send",
      async act(note, keyOf) {
        const signal = { name: name.value.trim(), payload: payload.read() };
        await post(`v1/runs/${run.id}/signals`, { ...note, ...signal }, { key: keyOf(signal) });
        return `Sent the signal ${signal.name}`;
      },
    };
  }
  return action("Send a signal", prepare, { role: "produce" });
}

/** @param {Effect} effect */
function warningOf(effect) {
  if (effect.is_unknown) return "what it did is not known";
  return effect.has_key ? "it has a business key" : effect.has_compensation && "it has a compensation";
}

/** @param {Run} run @param {string} [step] */
export function rerunAction(run, step) {
  /** @returns {Promise<Asked>} */
  async function prepare() {
    const listed = h("div", { "aria-live": "polite" });
    const repeat = input({ type: "checkbox" });
    /** The step whose effects are on show. @type {string | null} */
    let shownFor = null;
    let needsLeave = false;

    async function showEffects() {
      const wanted = from.value.trim();
      /** @type {Page<Effect> | string} */
      const found = await get(`v1/runs/${run.id}/effects`, { from_step: wanted }).catch(
        (error) => refusal(error).message,
      );
      if (wanted !== from.value.trim()) return;
      repeat.checked = false;
      shownFor = typeof found === "string" ? null : wanted;
      if (typeof found === "string") return patch(listed, h("p.ink.bad", found));
      needsLeave = found.items.some(warningOf);
      const lines = found.items.map((each) => h("li", each.name, warningOf(each) && ` (${warningOf(each)})`));
      listed.replaceChildren(
        h(
          "p",
          lines.length ? `${plural(lines.length, "effect")} may happen again:` : "No finished effect happens again.",
        ),
        ...(lines.length ? [h("ul.covered", { tabindex: 0 }, lines)] : []),
        ...(needsLeave ? [h("label.check", repeat, "Repeat these effects")] : []),
      );
    }
    const from = input({ value: step, placeholder: "The start", onchange: showEffects });
    await showEffects();
    return {
      title: "Rerun as a new run?",
      content: [
        about(run, "The new run keeps what this one did before the step, and does the rest again with today's code."),
        h("label", run.kind === "agent" ? "From the step with this id" : "From the step with this name", from),
        listed,
      ],
      confirm: "Rerun",
      async act(note, keyOf) {
        if (shownFor !== from.value.trim()) {
          showEffects();
          throw new Unfit("Read what this step would repeat, and then confirm.", from);
        }
        if (needsLeave && !repeat.checked) throw new Unfit("Tick the box to repeat these effects.", repeat);
        const body = { ...note, from_step: shownFor || null, repeat_effects: repeat.checked };
        /** @type {{id: string}} */
        const { id } = await post(`v1/runs/${run.id}/rerun`, body, { key: keyOf(shownFor) });
        location.hash = link(`runs/${id}`);
        return "Started a new run";
      },
    };
  }
  return action(step ? "Rerun from here" : "Rerun", prepare);
}

/** @param {string} session @param {string} [at] A run, for its end. */
export function forkAction(session, at) {
  const copied = `The conversation, documents and files are copied to a new session, as they ${at ? `were at the end of ${at}` : "are now"}. Nothing runs.`;
  /** @returns {Asked} */
  const prepare = () => ({
    title: `Fork ${short(session, 60)}?`,
    content: h("p", copied),
    confirm: "Fork",
    async act(note) {
      /** @type {{id: string}} */
      const { id } = await post(within("v1/sessions", session, "/fork"), { ...note, at });
      location.hash = link("session", { id });
      return `Forked as ${id}`;
    },
  });
  return action(at ? "Fork from here" : "Fork", prepare, { role: "produce" });
}
