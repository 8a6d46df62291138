// The parts that pages share.

import { query } from "./api.js";
import { h } from "./dom.js";
import { asText } from "./format.js";

const SHOWN_CHARACTERS = 100_000;

export function link(page, values = {}) {
  return `#/${page}${query(values)}`;
}

export function runLink(id) {
  return h("a.id", { href: link(`runs/${id}`) }, id);
}

export function badge(status, label = status) {
  return h(`span.badge.${status}`, label);
}

export function heading(title, hint, ...controls) {
  document.title = `${title} · perdure`;
  return h("header", h("div", h("h1", title), hint && h("p.hint", hint)), h("div.buttons", controls));
}

export function card(title, ...content) {
  return h("section.card", title && h("h2", title), content);
}

export function empty(text) {
  return h("p.empty", text);
}

// A column is [heading, function of a row]. A heading that starts with # is of numbers.
export function table(columns, rows, whenEmpty) {
  if (!rows.length) return empty(whenEmpty);
  const kind = (title) => (title.startsWith("#") ? ".number" : "");
  return h(
    "div.scroll",
    h(
      "table",
      h(
        "thead",
        h(
          "tr",
          columns.map(([title]) => h(`th${kind(title)}`, { scope: "col" }, title.replace("#", ""))),
        ),
      ),
      h(
        "tbody",
        rows.map((row) =>
          h(
            "tr",
            columns.map(([title, cell]) => h(`td${kind(title)}`, [cell(row)])),
          ),
        ),
      ),
    ),
  );
}

export function facts(pairs) {
  const known = pairs.filter(([, fact]) => fact !== null && fact !== undefined && fact !== false && fact !== "");
  return h(
    "dl.facts",
    known.map(([name, fact]) => h("div", h("dt", name), h("dd", [fact]))),
  );
}

// `whole` is for what a person decides on, which is never cut.
export function value(label, data, { tone = "", whole = false } = {}) {
  if (data === undefined) return null;
  const text = asText(data);
  const cut = !whole && text.length > SHOWN_CHARACTERS;
  return h(
    `div.value.${tone}`,
    h("div.label", label),
    h("pre", { tabindex: 0 }, cut ? `${text.slice(0, SHOWN_CHARACTERS)}\n[… The HTTP API has the rest.]` : text),
  );
}

export function evidence(step) {
  return h(
    "div.values",
    value("Arguments", step.arguments ?? undefined, { whole: true }),
    value("Last output", step.output || undefined),
    value("Traceback", step.traceback || undefined, { whole: true }),
  );
}

export function pager(page, values, cursor, more = "Older") {
  if (!cursor && !values.cursor) return null;
  return h(
    "div.pager",
    values.cursor && h("a.button", { href: link(page, { ...values, cursor: null }) }, "First page"),
    cursor && h("a.button", { href: link(page, { ...values, cursor }) }, more),
  );
}
