// One session: its conversation, live, and beside it its documents and files.

import { forkAction } from "../actions/runs.js";
import { get, within } from "../lib/api.js";
import { h, reload } from "../lib/dom.js";
import { cost, plural, short, tokens } from "../lib/format.js";
import { health } from "../lib/health.js";
import { Journal, LiveText } from "../lib/journal.js";
import { card, control, empty, facts, heading, link, value } from "../lib/widgets.js";
import { readBelow, standing } from "../run/standing.js";
import { hasRunningStep } from "../run/steps.js";
import { message } from "./conversation.js";
import { Turns } from "./turns.js";
import { Workspace } from "./workspace.js";

const RUNS_AT_FIRST = 20;
const [MESSAGES_AT_FIRST, MOST_ADDED] = [100, 1000];
const PAGES_AT_ONCE = 10;

/** @typedef {{name: string, revision: number, value: unknown}} StoredDocument */

/** @param {Values} values @returns {View} */
export function sessionPage({ id = "" }) {
  /** @param {number} runs */
  const start = (runs) => ({
    runs,
    journal: new Journal("dashboard/conversation", { session: id, runs }),
    turns: new Turns(),
  });
  let wanted = start(RUNS_AT_FIRST);
  let messages = MESSAGES_AT_FIRST;
  /** @type {string | undefined} */
  let firstKey;
  /** @type {{from: typeof wanted, active?: Run, below?: Below} | undefined} */
  let read;
  /** @type {Map<string, LiveText>} */
  const live = new Map();
  const workspace = new Workspace(id);
  /** @type {[Page<StoredDocument>, Usage] | undefined} */
  let beside;
  let isBesideDue = false;

  async function readBeside() {
    beside = await Promise.all([
      get(within("v1/sessions", id, "/documents")),
      get(within("v1/sessions", id, "/usage")),
    ]);
    isBesideDue = false;
  }

  /** The run that has the session's turn, or else the first in line. @param {Turns} turns */
  async function readActive({ unfinished, waiting }) {
    const first = [...unfinished].findLast((run) => !waiting.has(run)) ?? [...unfinished][0];
    if (!first) return undefined;
    /** @type {Run} */
    const run = await get(`v1/runs/${first}`);
    if (hasRunningStep(run)) {
      if (!live.has(first)) live.set(first, new LiveText(first));
      await live.get(first)?.readOn();
    }
    return run;
  }

  /** It stays as more is said, or the message that is being read could go. @param {import("./turns.js").Said[]} said */
  function firstShown(said) {
    const kept = said.findIndex(({ key }) => key === firstKey);
    const first = kept < 0 || said.length - kept > messages + MOST_ADDED ? Math.max(said.length - messages, 0) : kept;
    if (read?.from === wanted && !wanted.journal.more) firstKey = said[first]?.key;
    return first;
  }

  function showEarlier() {
    [messages, firstKey] = [2 * messages, undefined];
    // The button may go.
    /** @type {HTMLElement | null} */ (document.querySelector(".conversation"))?.focus();
    if (wanted.journal.start) wanted = start(2 * wanted.runs);
    reload();
  }

  return {
    async load() {
      const from = wanted;
      const entries = from.journal.moments.length;
      const early = !read && readBeside();
      from.journal.wantMore(PAGES_AT_ONCE);
      await Promise.all([from.journal.readOn(), early]);
      from.turns.take(from.journal.moments);
      // They change only with the journal. The first reading was not after it, so it is made again.
      isBesideDue ||= from.journal.moments.length > entries;
      const [active] = await Promise.all([
        from.journal.more ? undefined : readActive(from.turns),
        read && (isBesideDue || read.active) && readBeside(),
      ]);
      read = { from, active, below: active && (await readBelow(active)) };
      if (from.journal.more) reload();
      else workspace.follow(from.turns.filesChanged);
    },
    isLive: () => Boolean(read?.active && ["running", "queued"].includes(read.active.status)),
    view() {
      if (!(read && beside)) return [heading(short(id, 200) || "Session"), !health.failure && empty("Loading…")];
      const [{ from, active, below }, [{ items: documents }, usage]] = [read, beside];
      const said = [...from.turns.said.values()];
      const waiting = [...from.turns.waiting.values()].map((each) => ({ ...each, who: `${each.who}, not begun` }));
      const first = firstShown(said);
      const shown = [...said.slice(first), ...from.turns.later.values(), ...waiting];
      const conversation = h(
        "div.conversation.follow",
        { tabindex: 0, role: "group", "aria-label": "Conversation" },
        (from.journal.start || first > 0) && h("div.pager", control("Show earlier messages", showEarlier)),
        h(
          "ol",
          // From the end, so that the latest pictures are the ones that load unasked.
          shown
            .toReversed()
            .map((each) => message(id, each, live.get(each.run)))
            .reverse(),
        ),
        !shown.length && empty("Nothing has been said."),
      );
      return [
        heading(short(id, 200), "Session", [
          h("a.button", { href: link("runs", { session: id }) }, "Its runs"),
          forkAction(id),
        ]),
        h(
          "div.session",
          h("div", card(null, conversation), h("div.findings", active && standing(active, below))),
          h(
            "div",
            usage.requests > 0 &&
              card(
                "Usage",
                facts([
                  ["Cost", `${cost(usage)} for ${plural(usage.requests, "request")}`],
                  ["Tokens", tokens(usage)],
                ]),
              ),
            card(
              "Documents",
              documents.map((each) =>
                h(
                  "div",
                  { key: each.name },
                  value(short(each.name), each.value),
                  h("p.hint", `Revision ${each.revision}`),
                ),
              ),
              !documents.length && h("p.hint", "It has none."),
            ),
            workspace.view(),
          ),
        ),
      ];
    },
  };
}
