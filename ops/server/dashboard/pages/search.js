// What the search box found. If that is one thing, it opens at once.

import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { short } from "../lib/format.js";
import { card, empty, heading, link, runLink, sessionLink } from "../lib/widgets.js";
import { runTable } from "./runs.js";

/** @typedef {{value: string, items: RunRow[], more: boolean}} Match */
/** @typedef {{run: string | null, session: string | null, matches: Record<string, Match>}} Found */

/** @param {Found} found */
function onlyAddress({ run, session, matches }) {
  const { session: _, key, ...lists } = matches;
  const addresses = new Set([
    run && link(`runs/${run}`),
    session && link("session", { id: session }),
    key && link(`runs/${key.items[0].id}`),
    ...Object.entries(lists).map(([by, { value }]) => link("runs", { [by]: value })),
  ]);
  const found = [...addresses].filter(Boolean);
  return found.length === 1 ? found[0] : null;
}

/** @param {Found} found */
function results({ run, session, matches }) {
  const lists = Object.entries(matches).map(([by, { value, items, more }]) =>
    card(
      `Runs with this ${by}`,
      runTable(items),
      more && h("div.pager", h("a.button", { href: link("runs", { [by]: value }) }, "All of them")),
    ),
  );
  if (run || session || lists.length) {
    return [run && card("The run", runLink(run)), session && card("The session", sessionLink(session)), lists];
  }
  const kinds = "a run id, a key, a session, a principal, a tenant, a batch or a label as name=value";
  return card(null, empty(`Nothing matches. The search takes the whole of ${kinds}. It does not look inside prompts.`));
}

/** @param {Values} values @returns {View} */
export function searchPage({ q }) {
  const address = location.hash;
  /** @type {Found | undefined} */
  let found;
  return {
    async load() {
      /** @type {Found} */
      const latest = q ? await get("dashboard/search", { q }) : { run: null, session: null, matches: {} };
      const only = !found && onlyAddress(latest);
      if (only && address === location.hash) location.replace(only);
      else found = latest;
    },
    view: () => [heading("Search", short(q, 200)), found ? results(found) : empty("Searching…")],
  };
}
