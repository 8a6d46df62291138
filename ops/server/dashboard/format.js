// Numbers, times and values in words.

import { h } from "./dom.js";

let skew = 0;

export function setServerTime(millis) {
  skew = millis - Date.now();
}

export function now() {
  return Date.now() + skew;
}

export function count(number) {
  return number.toLocaleString("en-US", { maximumFractionDigits: 1 });
}

export function plural(number, noun) {
  return `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${Math.round(seconds * 1000)} ms`;
  if (seconds < 10) return `${seconds.toFixed(1)} s`;
  const [unit, size] = [
    ["d", 86400],
    ["h", 3600],
    ["min", 60],
  ].find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${Math.floor(seconds / size)} ${unit}`;
}

export function between(from, to) {
  return duration(Math.max((to ? Date.parse(to) : now()) - Date.parse(from), 0) / 1000);
}

export function bytes(size) {
  const power = Math.min(Math.floor(Math.log2(size || 1) / 10), 4);
  return `${count(size / 1024 ** power)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

export function cost(usage) {
  if (usage.unpriced && !usage.cost) return "no known price";
  return `$${usage.cost.toFixed(4)}${usage.unpriced ? " and more" : ""}`;
}

export function tokens(usage) {
  const parts = (...pairs) => {
    const listed = pairs.filter(([n]) => n).map(([n, words]) => `${count(n)} ${words}`);
    return listed.length ? ` (${listed.join(", ")})` : "";
  };
  const cached = parts([usage.cache_read_tokens, "from the cache"], [usage.cache_write_tokens, "to the cache"]);
  const reasoning = parts([usage.reasoning_tokens, "of reasoning"]);
  return `${count(usage.input_tokens)} in${cached}, ${count(usage.output_tokens)} out${reasoning}`;
}

export function clock(time) {
  return new Date(time).toLocaleTimeString("en-GB");
}

function relative(time) {
  const seconds = (now() - Date.parse(time)) / 1000;
  const size = Math.abs(seconds) < 10 ? `${Math.round(Math.abs(seconds))} s` : duration(Math.abs(seconds));
  return seconds < -1 ? `in ${size}` : seconds < 1 ? "just now" : `${size} ago`;
}

export function ago(time) {
  return h("time", { datetime: time, title: new Date(time).toString() }, relative(time));
}

export function refreshAges() {
  for (const element of document.querySelectorAll("time")) element.textContent = relative(element.dateTime);
}

export function asText(value, indent = 2) {
  return typeof value === "string" ? value : JSON.stringify(value, null, indent);
}

export function short(value, limit = 120) {
  const text = asText(value ?? "", 0)
    .slice(0, 4 * limit)
    .replace(/\s+/g, " ");
  return text.length > limit ? `${text.slice(0, limit)}…` : text;
}

// The server's words end with the command to type. Here there is a button for that.
export function withoutCommand(text) {
  return (text ?? "").replace(
    /( After a fix| Then)?: perdure (parked retry|uncertain resolve|approvals approve|queues resume) .*$/,
    "",
  );
}
