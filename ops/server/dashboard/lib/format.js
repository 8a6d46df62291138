// Numbers, times and values in words.

import { h } from "./dom.js";

const NUMBER = new Intl.NumberFormat("en-US", { maximumFractionDigits: 1 });
const CLOCK = new Intl.DateTimeFormat("en-GB", { timeStyle: "medium" });
const DATE = new Intl.DateTimeFormat("en-GB", { dateStyle: "medium", timeStyle: "long" });
/** @type {[string, number][]} */
const UNITS = [
  ["d", 86400],
  ["h", 3600],
  ["min", 60],
];

let skew = 0;

/** @param {number} millis */
export function setServerTime(millis) {
  skew = millis - Date.now();
}

export function now() {
  return Date.now() + skew;
}

/** @param {number} number */
export function count(number) {
  return NUMBER.format(number);
}

/** @param {number} number @param {string} noun */
export function plural(number, noun, nouns = `${noun}s`) {
  return `${count(number)} ${number === 1 ? noun : nouns}`;
}

/** @param {number} seconds */
export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  const [unit, size] = UNITS.find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

/** @param {string} from @param {string | null} [to] By default, now. */
export function between(from, to) {
  return duration(Math.max((to ? Date.parse(to) : now()) - Date.parse(from), 0) / 1000);
}

/** @param {number} size */
export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  return `${count(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

/** To the billionth, as it is stored, so that the parts add up to the total. @param {Cost} usage */
export function cost(usage) {
  if (usage.unpriced && !usage.cost) return "no known price";
  return `$${usage.cost.toFixed(9).replace(/0{1,7}$/, "")}${usage.unpriced ? " and more" : ""}`;
}

/** @param {Cost[]} costs @returns {Cost} */
export function sum(costs) {
  return {
    cost: costs.reduce((total, each) => total + Math.round(each.cost * 1e9), 0) / 1e9,
    unpriced: costs.reduce((total, each) => total + each.unpriced, 0),
  };
}

/** @param {Usage} usage */
export function tokens(usage) {
  /** @param {[number, string][]} pairs */
  const parts = (...pairs) => {
    const listed = pairs.filter(([n]) => n).map(([n, words]) => `${count(n)} ${words}`);
    return listed.length ? ` (${listed.join(", ")})` : "";
  };
  const cached = parts([usage.cache_read_tokens, "from the cache"], [usage.cache_write_tokens, "to the cache"]);
  const reasoning = parts([usage.reasoning_tokens, "of reasoning"]);
  return `${count(usage.input_tokens)} in${cached}, ${count(usage.output_tokens)} out${reasoning}`;
}

/** @param {string | number} time */
export function clock(time) {
  return CLOCK.format(new Date(time));
}

/** @param {string} time */
export function date(time) {
  return DATE.format(new Date(time));
}

/** @param {string} time */
export function ago(time) {
  const seconds = (now() - Date.parse(time)) / 1000;
  const size = Math.abs(seconds) < 10 ? `${Math.round(Math.abs(seconds))} s` : duration(Math.abs(seconds));
  return h(
    "time",
    { datetime: time, title: date(time) },
    seconds < -1 ? `in ${size}` : seconds < 1 ? "just now" : `${size} ago`,
  );
}

/** @param {string} time */
export function when(time) {
  return h("time.when", { datetime: time, title: date(time) }, clock(time));
}

/** @param {unknown} value */
export function asText(value, indent = 2) {
  return typeof value === "string" ? value : JSON.stringify(value, null, indent);
}

/** @param {unknown} value */
export function short(value, limit = 120) {
  const text = asText(value ?? "", 0)
    .slice(0, 4 * limit)
    .replace(/\s+/g, " ");
  return text.length > limit ? `${text.slice(0, limit).toWellFormed()}…` : text;
}

/** @param {{by?: string, token?: string, reason?: string} | null} [note] */
export function byWhom(note) {
  const { by, token, reason } = note ?? {};
  return [by && ` by ${by}`, token && ` with the token ${token}`, reason && `: ${reason}`].filter(Boolean).join("");
}

/** The server's words end with the command to type. Here there is a button for that. @param {string | null} text */
export function withoutCommand(text) {
  return (text ?? "")
    .replace(/a pause: perdure resume /, "the pause of ")
    .replace(
      /( After a fix| Then)?: perdure (parked retry|uncertain resolve|approvals approve|questions answer|queues resume) .*$/,
      "",
    );
}

/** A `ctx.step` is listed under its workflow's name, and has its own in its input. @param {StepInfo} step */
export function nameOfStep({ kind, name, arguments: given }) {
  const own = kind === "step" && /** @type {{name?: unknown} | null} */ (given)?.name;
  return typeof own === "string"
    ? `${short(own, 80)} in ${name}`
    : kind === "compensation"
      ? `the undoing of ${name}`
      : name;
}
