// A journal, and the text that running steps write, each read on from where the last poll stopped.

import { get, getBytes } from "./api.js";

const PAGES_AT_ONCE = 2;
const DELTAS = ["text", "thinking", "output"];
const KEPT_CHARACTERS = 400_000;

export class Journal {
  /** @type {Moment[]} */
  moments = [];
  more = true;
  /** Its first entry, if that is after the beginning. @type {string | null | undefined} */
  start;
  /** @type {string | null} */
  #last = null;
  #pagesLeft = PAGES_AT_ONCE;

  /** @param {string} path @param {Query} values */
  constructor(path, values = {}) {
    this.path = path;
    this.values = values;
  }

  async readOn() {
    while (this.#pagesLeft > 0) {
      /** @type {JournalPage} */
      const page = await get(this.path, { ...this.values, after: this.#last, start: this.start });
      for (const moment of page.moments) this.moments.push(moment);
      [this.#last, this.more] = [page.last, page.more];
      this.start = page.start;
      if (!page.more) return;
      if (page.moments.length) this.#pagesLeft--;
    }
  }

  wantMore(pages = PAGES_AT_ONCE) {
    this.#pagesLeft = pages;
  }
}

export class LiveText {
  /** @type {Map<string, string>} */
  #written = new Map();
  /** The steps whose next text replaces what they have. @type {Set<string>} */
  #reset = new Set();
  /** @type {string | undefined} */
  #cursor;

  /** @param {string} run */
  constructor(run) {
    this.run = run;
  }

  /** @param {string} step @param {"text" | "thinking" | "output"} type */
  of(step, type) {
    return this.#written.get(`${step} ${type}`);
  }

  // An open stream would hold one of the six connections that a browser has for all of this server's tabs.
  async readOn() {
    const frames = await getBytes(`v1/runs/${this.run}/events`, { follow: false, after: this.#cursor });
    for (const line of new TextDecoder().decode(frames).split("\n")) {
      if (!line.startsWith("data: ")) continue;
      const { type, step, text, cursor } = JSON.parse(line.slice("data: ".length));
      this.#cursor = cursor;
      // A step that finishes is reset too, and its output must not vanish while it is being read.
      if (type === "reset") this.#reset.add(step);
      else if (type === "step_started" || (DELTAS.includes(type) && this.#reset.has(step))) this.#clear(step);
      if (DELTAS.includes(type)) {
        const whole = (this.of(step, type) ?? "") + text;
        this.#written.set(
          `${step} ${type}`,
          whole.length > KEPT_CHARACTERS ? whole.slice(-KEPT_CHARACTERS / 2) : whole,
        );
      }
    }
  }

  /** @param {string} step */
  #clear(step) {
    this.#reset.delete(step);
    for (const type of DELTAS) this.#written.delete(`${step} ${type}`);
  }
}
