// A long timeline shows its first and last rows and those that went wrong, and folds the stretches between them.

import { holdsSelection } from "../lib/patch.js";

const [FEW, AT_EACH_END, NOTABLE] = [150, 40, 40];
const [UNFOLDED_AT_ONCE, MOST_KEPT] = [100, 400];

export class Folds {
  /** The rows that have been shown. The latest of them stay, or the page would move. @type {Set<string>} */
  #kept = new Set();
  /** @type {Set<string>} */
  #unfolded = new Set();

  /** @param {{key: string}[]} stretch */
  unfold(stretch) {
    for (const { key } of stretch.slice(0, UNFOLDED_AT_ONCE)) this.#unfolded.add(key);
  }

  /**
   * Each is a row, or a stretch of folded ones.
   * @template {{key: string}} T @param {T[]} rows @param {(row: T) => boolean} isNotable @param {boolean} isWhole
   * @returns {(T | T[])[]}
   */
  apply(rows, isNotable, isWhole) {
    if (this.#kept.size > MOST_KEPT && !holdsSelection(document.body))
      this.#kept = new Set([...this.#kept].slice(-MOST_KEPT));
    const ends =
      rows.length <= FEW && isWhole
        ? rows
        : [...rows.slice(0, AT_EACH_END), ...(isWhole ? rows.slice(-AT_EACH_END) : [])];
    for (const { key } of [...ends, ...rows.filter(isNotable).slice(-NOTABLE)]) {
      this.#kept.delete(key);
      this.#kept.add(key);
    }
    /** @type {(T | T[])[]} */
    const found = [];
    for (const row of rows) {
      const last = found.at(-1);
      if (this.#kept.has(row.key) || this.#unfolded.has(row.key)) found.push(row);
      else if (Array.isArray(last)) last.push(row);
      else found.push([row]);
    }
    return found;
  }
}
