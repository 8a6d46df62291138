// A session's journal as what was said, in order.

import { byWhom, short } from "../lib/format.js";
import { callOf, toolOf } from "../run/steps.js";
import { sentence } from "../run/story.js";

/** @typedef {{entry: string, files: Attached[]}} Files */
/**
 * @typedef {object} Call
 * @property {string} name
 * @property {unknown} arguments
 * @property {Child[]} notes
 * @property {string} [step]
 * @property {boolean} [isStopped]
 * @property {boolean} [isUndone]
 * @property {{ok?: boolean, data?: unknown} & Partial<Files>} [result]
 */
/**
 * @typedef {object} Said
 * @property {string} key
 * @property {"user" | "agent" | "question" | "note" | "end"} kind
 * @property {string} who
 * @property {string} run
 * @property {string} time
 * @property {unknown} [text]
 * @property {string} [thinking]
 * @property {string} [step] Of a response that is still being written.
 * @property {Call[]} [calls]
 * @property {Files} [attached]
 * @property {string[] | null} [choices]
 * @property {Tone} [tone]
 * @property {boolean} [isMoved] It is shown later than its place in the journal.
 */

/** @type {Record<string, string | undefined>} */
const CONTEXTS = {
  summary: "The earlier messages were summarised for the model",
  reset: "The conversation was reset, so the model sees nothing before this",
};
/** @type {Record<string, string | undefined>} */
const OPERATIONS = { cancelled: "Told to stop", retried: "Requeued", discarded: "Discarded" };
/** @type {Record<string, string | undefined>} */
const INCOMPLETE = { cut: "The response was cut at the model's token limit", empty: "The model had nothing to say" };

export class Turns {
  /** By key, in the order in which they were said. @type {Map<string, Said>} */
  said = new Map();
  /** What will follow the run that has the turn. @type {Map<string, Said>} */
  later = new Map();
  /** The prompts whose runs have not begun. @type {Map<string, Said>} */
  waiting = new Map();
  /** @type {Set<string>} */
  unfinished = new Set();
  /** The latest entry that changed the workspace. */
  filesChanged = "";
  /** @type {Map<string, Call>} */
  #calls = new Map();
  /** @type {Set<string>} */
  #joined = new Set();
  /** @type {Set<string>} */
  #known = new Set();
  #taken = 0;
  /** The names of the tools whose effects are undone, by step. @type {Map<string, string>} */
  #undoing = new Map();
  /** The run that has the turn. */
  #current = "";
  /** Its latest response, if it has had one. @type {string | null} */
  #lastText = null;
  #lastType = "";
  /** @type {string | undefined} */
  #lastFailure;

  /** @param {Moment[]} moments All so far. */
  take(moments) {
    for (; this.#taken < moments.length; this.#taken++) this.#take(moments[this.#taken]);
  }

  /** @param {Moment} moment @param {Said["kind"]} kind @param {string} who @param {Partial<Said>} rest */
  #say({ id, run, time, type }, kind, who, rest = {}) {
    this.#add({ key: id, kind, who, run, time, ...rest }, type === "joined");
  }

  /** What comes from outside while a run has the turn follows that run, as it does for the model. @param {Said} said */
  #add(said, isInTurn = false) {
    const list = this.#current && said.run !== this.#current && !isInTurn ? this.later : this.said;
    said.isMoved = list === this.later;
    list.delete(said.key);
    list.set(said.key, said);
  }

  /** @param {Moment} moment */
  #take(moment) {
    const { id, type, run, time, data, reason = "" } = moment;
    const attached = { entry: id, files: moment.files ?? [] };
    if (type === "input") {
      // One from before the start comes again with each page that names its run.
      if (this.#known.has(run)) return;
      this.#known.add(run);
      const isRerun = data === "" && !attached.files.length;
      const who = isRerun
        ? "A rerun goes on from here"
        : `${moment.kind === "agent" ? "Prompt for" : "Task"} ${moment.name}`;
      this.waiting.set(run, { key: id, kind: isRerun ? "note" : "user", who, run, time, text: data, attached });
      this.unfinished.add(run);
    } else if (type === "joined") {
      this.waiting.delete(run);
      this.unfinished.delete(run);
      this.#joined.add(run);
      this.#begin(moment.into ?? "");
      this.#say(moment, "user", this.#lastText === null ? "More of the same prompt" : "Steering", {
        text: data,
        attached,
      });
    } else if (type === "appended") this.#append(moment);
    else if (type === "files") this.filesChanged = moment.volume === "workspace" ? id : this.filesChanged;
    else if (type === "ended" && !this.#joined.has(run)) this.#end(moment);
    else if (type === "context" && CONTEXTS[reason])
      this.#say(moment, "note", CONTEXTS[reason], { text: data, run: this.#current });
    else if (type === "forked") this.#say(moment, "note", `Forked from the session ${short(data?.session)}`);
    else if (type === "model") this.#say(moment, "note", `The model is now ${data ?? "the agent's own"}`);
    else if (type === "unreadable")
      this.#say(moment, "note", `An entry cannot be read: ${moment.problem}`, { tone: "bad" });
    else if (OPERATIONS[type]) {
      this.unfinished.add(run);
      this.#showPrompt(run);
      this.#say(moment, "note", `${OPERATIONS[type]}${byWhom(data)}`);
    } else if (moment.step) this.#step(moment, moment.step);
    this.#lastType = type;
  }

  /** @param {string} run */
  #showPrompt(run) {
    const prompt = this.waiting.get(run);
    if (prompt) this.#add(prompt);
    this.waiting.delete(run);
  }

  /** @param {string} run Or "" for none. */
  #begin(run) {
    if (run === this.#current) return;
    for (const [key, said] of this.later) this.said.set(key, said);
    this.later.clear();
    [this.#current, this.#lastText] = [run, null];
    this.#showPrompt(run);
  }

  /** @param {Moment} moment */
  #end(moment) {
    this.#showPrompt(moment.run);
    this.unfinished.delete(moment.run);
    if (moment.status !== "done") {
      for (const said of this.said.values()) {
        if (said.run !== moment.run) continue;
        if (said.step) this.said.delete(said.key);
        for (const call of said.calls ?? []) call.isStopped = true;
      }
    }
    this.#say(moment, "end", moment.status ?? "", { text: moment.why });
    if (moment.run === this.#current) this.#begin("");
  }

  /** @param {Moment} moment @param {string} key */
  #undo(moment, key) {
    if (moment.type === "intent") this.#undoing.set(key, moment.name ?? "");
    const name = this.#undoing.get(key);
    const call = this.#calls.get(moment.undoes ?? "");
    if (moment.type === "marker" && moment.ok) {
      if (call) call.isUndone = true;
      this.#say(moment, "note", `The effect of ${name} was undone`, { tone: "warn" });
    } else if (["marker", "parked", "uncertain"].includes(moment.type)) {
      this.#say(moment, "note", `The effect of ${name} may still stand: undoing it did not succeed`, { tone: "bad" });
    }
  }

  /** @param {Moment} moment */
  #append(moment) {
    /** @type {Map<string | undefined | null, Call>} */
    const calls = new Map();
    for (const [at, message] of (moment.messages ?? []).entries()) {
      const attached = { entry: moment.id, files: message.files };
      const answered = message.role === "tool" && calls.get(message.answers);
      if (answered) {
        answered.result = { ok: message.ok, data: message.text, ...attached };
        continue;
      }
      const made = message.calls.map((call) => ({ ...call, notes: [], isStopped: true }));
      for (const call of made) calls.set(call.id, call);
      const isUser = message.role === "user";
      const rest = { key: `${moment.id} ${at}`, text: message.text, calls: made, attached };
      const who = `${isUser ? "User" : "Assistant"}, ${this.#lastType === "forked" ? "before the fork" : "appended"}`;
      this.#say(moment, isUser ? "user" : "agent", who, rest);
    }
  }

  /** @param {Moment} moment @param {string} step */
  #step(moment, step) {
    const { type, run, data } = moment;
    const key = `${run}:${step}`;
    // The approval of a harness's own call is a step beside it.
    const call = this.#calls.get(
      ["spawned", "received"].includes(type) ? toolOf(key) : key.replace(/(:1\.r\d+)a/, "$1c"),
    );
    if (step.startsWith("undo.")) return this.#undo(moment, key);
    if (type === "intent" && moment.mode !== "reconcile") {
      this.#begin(run);
      this.unfinished.add(run);
    }
    if (moment.question) return this.#question(moment);
    if (type === "intent" && moment.kind === "agent" && !moment.harness && /^(1\.r)?\d+$/.test(step)) {
      return this.#say(moment, "agent", moment.name ?? "", { key, step });
    }
    if (moment.calls) return this.#reply(moment, step, moment.calls);
    if (call) return this.#ofCall(moment, call, step);
    if (type === "marker" && !step.includes(".") && (data ?? undefined) !== this.#lastText) {
      const attached = { entry: moment.id, files: moment.files ?? [] };
      this.#say(moment, "agent", moment.restarts ? "Restarted with" : moment.ok ? "Result" : "Error", {
        text: data ?? "null",
        attached,
      });
    } else if (type === "aborted" && (!step.includes(".") || this.said.has(key))) {
      this.said.delete(key);
      // A harness fails with the error of its request.
      if (this.#lastType === "aborted" && this.#lastFailure === moment.why) return;
      this.#lastFailure = moment.why;
      this.#say(moment, "note", `Attempt ${moment.attempt} ended: ${short(moment.why ?? moment.cause, 300)}`, {
        tone: "bad",
      });
    }
  }

  /** @param {Moment} moment */
  #question(moment) {
    const { type, data } = moment;
    const answer = `${moment.run}:${moment.step}:${moment.attempt}`;
    if (type === "intent")
      this.#say(moment, "question", data?.problem ? `Asked again: ${short(data.problem, 300)}` : "Question", {
        text: data?.args?.[0] ?? data,
        choices: data?.args?.[1],
      });
    if (type === "resolved") this.#say(moment, "user", `Answer${byWhom(data)}`, { key: answer });
    if (type === "marker")
      this.#say(moment, "user", this.said.get(answer)?.who ?? "Answer", { key: answer, text: data });
    if (type === "aborted")
      this.#say(moment, "note", `The question ${moment.cause === "failed" ? "expired" : "was withdrawn"}`);
  }

  /** @param {Moment} moment @param {string} step @param {ToolCall[]} made */
  #reply(moment, step, made) {
    const key = `${moment.run}:${step}`;
    const calls = made.map(({ settled, ...call }, at) => ({
      ...call,
      notes: [],
      step: callOf(step, at),
      result: settled ?? undefined,
    }));
    for (const call of calls) this.#calls.set(`${moment.run}:${call.step}`, call);
    const who = this.said.get(key)?.who ?? "The model";
    this.#lastText = moment.text ?? "";
    this.#say(moment, "agent", who, { key, text: moment.text, thinking: moment.thinking, calls });
    const remark = moment.handoff
      ? `${who} handed the conversation to ${moment.handoff}`
      : INCOMPLETE[moment.incomplete ?? ""];
    if (remark) this.#say(moment, "note", remark, { tone: moment.handoff ? "info" : "warn" });
  }

  /** @param {Moment} moment @param {Call} call @param {string} step */
  #ofCall(moment, call, step) {
    const { type } = moment;
    if (type === "intent") call.isStopped = false;
    else if (type === "marker" && (step === call.step || !moment.ok)) {
      call.result = { ok: moment.ok, data: moment.data, entry: moment.id, files: moment.files };
    } else if (type === "aborted")
      call.notes.push(`Attempt ${moment.attempt} ended: ${short(moment.why ?? moment.cause, 300)}`);
    else if (type === "spawned")
      call.notes.push(moment.child ? `Started ${moment.child}` : `Started ${moment.total} runs of ${moment.name}`);
    else if (type !== "waiting" && sentence(moment)) call.notes.push(sentence(moment));
  }
}
