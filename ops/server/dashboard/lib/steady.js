// A table whose new rows come at the top would push away what the user is reading. It waits until they let go.

import { h, redraw } from "./dom.js";
import { holdsSelection } from "./patch.js";
import { control } from "./widgets.js";

function isInUse() {
  const body = document.querySelector("#page tbody");
  if (!body) return false;
  return body.contains(document.activeElement) || holdsSelection(body) || body.getBoundingClientRect().top < 0;
}

/** @template {{id: string}} T */
export class SteadyPage {
  /** @type {Page<T> | undefined} */
  shown;
  /** @type {Page<T> | undefined} */
  #held;

  /** @param {Page<T>} latest */
  take(latest) {
    const byId = new Map(latest.items.map((row) => [row.id, row]));
    const rows = this.shown?.items ?? [];
    const differs = rows.length !== byId.size || rows.some(({ id }) => !byId.has(id));
    this.#held = this.shown && differs && isInUse() ? latest : undefined;
    this.shown = this.#held ? { ...latest, ...this.shown, items: rows.map((row) => byId.get(row.id) ?? row) } : latest;
  }

  notice() {
    const show = () => {
      [this.shown, this.#held] = [this.#held, undefined];
      redraw();
    };
    return this.#held && h("div.held", control("This list is out of date. Show the latest", show));
  }
}
