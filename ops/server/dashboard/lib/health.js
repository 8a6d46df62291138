// Whether what is shown can be trusted. Nothing may say that all is well while it cannot.

import { clock } from "./format.js";

const STALE_MILLISECONDS = 6000;

export const health = {
  /** @type {Fleet | null} */
  fleet: null,
  /** @type {string | null} */
  failure: null,
  /** When the open page was last loaded, or else when it was opened. */
  since: Date.now(),
  hasLoaded: false,

  get warning() {
    const failure =
      this.failure ?? (Date.now() - this.since > STALE_MILLISECONDS ? "The server does not answer." : null);
    return failure && this.hasLoaded ? `${failure} What is shown is from ${clock(this.since)}.` : failure;
  },

  /** How many items wait for a person, or null if that is not known. */
  get waiting() {
    return this.fleet && this.fleet.parked + this.fleet.uncertain + this.fleet.approvals + this.fleet.questions;
  },
};
