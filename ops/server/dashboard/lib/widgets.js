// The parts that pages share.

import { query } from "./api.js";
import { h } from "./dom.js";
import { asText, short } from "./format.js";

const SHOWN_CHARACTERS = 100_000;

/** @param {string} page @param {Query} values */
export function link(page, values = {}) {
  return `#/${page}${query(values)}`;
}

/** @param {string} id */
export function runLink(id) {
  return h("a.id", { href: link(`runs/${id}`) }, id);
}

/** @param {string} id */
export function sessionLink(id) {
  return h("a", { href: link("session", { id }) }, short(id, 60));
}

/** A link to the runs that have this. @param {string} name @param {string | null} text */
export function filterLink(name, text) {
  return text && h("a", { href: link("runs", { [name]: text }) }, short(text, 60));
}

/** @param {string} text */
export function withRunLinks(text) {
  return text.split(/(run_[0-9a-f]{20})/).map((part, index) => (index % 2 ? runLink(part) : part));
}

/** @param {string} status */
export function badge(status, label = status) {
  return h(`span.badge.${status}`, label);
}

/** @param {RunBasics} run */
export function runBadge(run) {
  return run.stopping && !["parked", "uncertain"].includes(run.status) ? badge("warn", "stopping") : badge(run.status);
}

/** @param {string} title @param {Child} [hint] @param {Child} [controls] @param {Child} [beside] */
export function heading(title, hint, controls, beside) {
  document.title = `${short(title, 60)} · perdure`;
  return h(
    "header",
    h("div", h("h1", { tabindex: -1 }, h("span", title), beside), hint && h("p.hint", hint)),
    h("div.buttons", controls),
  );
}

/** @param {string | null} title @param {Child[]} content */
export function card(title, ...content) {
  return h("section.card", { key: title }, title && h("h2", title), content);
}

/** @param {Child[]} text */
export function empty(...text) {
  return h("p.empty", text);
}

/** @param {string} key @param {Tone} tone @param {Child} title @param {Child} detail @param {Child[]} controls */
export function finding(key, tone, title, detail, ...controls) {
  return h(`div.finding.${tone}`, { key }, h("div", h("strong", title), h("div", detail)), h("div.buttons", controls));
}

/** A button that changes only what is shown. @param {string} label @param {() => unknown} onclick */
export function control(label, onclick) {
  return h("button", { type: "button", key: label, onclick }, label);
}

/**
 * A heading that starts with # is of numbers.
 * @template T @typedef {[heading: string, cell: (row: T) => Child]} Column
 */

/**
 * With `widths`, in pixels, a cell that changes moves no other. The column with 0 takes the rest.
 * @template T
 * @param {{name: string, columns: Column<T>[], key: (row: T) => string, widths?: number[]}} shape
 * @param {T[] | undefined} rows @param {Child} [whenEmpty]
 */
export function table({ name, columns, key, widths }, rows, whenEmpty) {
  if (!rows?.length) return empty(rows ? whenEmpty : "Loading…");
  const kinds = columns.map(([title]) => (title.startsWith("#") ? ".number" : ""));
  const head = columns.map(([title], at) =>
    h(
      `th${kinds[at]}`,
      { scope: "col", style: { width: widths?.[at] ? `${widths[at]}px` : "" } },
      title.replace("#", ""),
    ),
  );
  /** @param {T} row */
  const cells = (row) => columns.map(([, cell], at) => h(`td${kinds[at]}`, [cell(row)]));
  const body = rows.map((row) => h("tr", { key: key(row) }, cells(row)));
  return h(
    "div.scroll",
    { tabindex: 0, role: "group", "aria-label": name },
    h(widths ? "table.fixed" : "table", h("thead", h("tr", head)), h("tbody", body)),
  );
}

/** @param {[string, Child][]} pairs */
export function facts(pairs) {
  const known = pairs.filter(([, fact]) => fact || fact === 0);
  return h(
    "dl.facts",
    known.map(([name, fact]) => h("div", { key: name }, h("dt", name), h("dd", [fact]))),
  );
}

/**
 * `whole` is for what a person decides on, which is never cut. With `follow`, the box stays at its end as it grows.
 * @param {string} label @param {unknown} data @param {{tone?: Tone, whole?: boolean, follow?: boolean}} options
 */
export function value(label, data, { tone, whole, follow } = {}) {
  if (data === undefined) return null;
  const text = asText(data);
  const cut = !(whole || follow) && text.length > SHOWN_CHARACTERS;
  const shown = cut ? `${text.slice(0, SHOWN_CHARACTERS)}\n[… The HTTP API has the rest.]` : text;
  return h(
    `div.value.${tone ?? ""}`,
    { key: label },
    h("div.label", label),
    h(`pre.box.${follow ? "follow" : ""}`, { tabindex: 0 }, shown),
  );
}

/** @param {StepInfo} step */
export function evidence(step) {
  return h(
    "div.values",
    value("Arguments", step.arguments ?? undefined, { whole: true }),
    value("Last output", step.output || undefined),
    value("Traceback", step.traceback || undefined, { whole: true }),
  );
}

/** @param {string} page @param {Values} values @param {string | null | undefined} cursor */
export function pager(page, values, cursor, more = "Older") {
  if (!cursor && !values.cursor) return null;
  return h(
    "div.pager",
    values.cursor && h("a.button", { key: "first", href: link(page, { ...values, cursor: null }) }, "First page"),
    cursor && h("a.button", { key: "more", href: link(page, { ...values, cursor }) }, more),
  );
}
