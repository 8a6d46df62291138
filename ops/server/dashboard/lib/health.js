// Whether what is shown can be trusted. Nothing may say that all is well while it cannot.

import { clock } from "./format.js";

const [STALE_MILLISECONDS, GRACE_MILLISECONDS] = [6000, 1500];

export const health = {
  /** @type {Fleet | null} */
  fleet: null,
  /** @type {import("./api.js").Refused | null} */
  failure: null,
  /** When the server last answered in full. */
  heard: Date.now(),
  /** When the tab last came into view. A hidden one asks nothing, so it has heard nothing. */
  shown: 0,

  /** @param {import("./api.js").Refused} [failure] Of the latest load. */
  note(failure) {
    this.failure = failure ?? null;
    if (!failure?.isOutage) this.heard = Date.now();
  },

  get warning() {
    const isSilent = Date.now() - this.heard > STALE_MILLISECONDS && Date.now() - this.shown > GRACE_MILLISECONDS;
    if (!(isSilent || this.failure?.isOutage)) return this.failure?.message ?? null;
    const cause = this.failure?.isOutage ? this.failure.message : "The server does not answer.";
    return `${cause} What is shown may be from ${clock(this.heard)}.`;
  },

  /** How many items wait for a person, or null if that is not known. */
  get waiting() {
    return this.fleet && this.fleet.parked + this.fleet.uncertain + this.fleet.approvals + this.fleet.questions;
  },
};
