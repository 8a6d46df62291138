// One session: its conversation, live, and beside it its documents and files.

import { forkAction } from "../actions/runs.js";
import { get, within } from "../lib/api.js";
import { h, reload } from "../lib/dom.js";
import { cost, plural, short, tokens } from "../lib/format.js";
import { health } from "../lib/health.js";
import { Journal, LiveText } from "../lib/journal.js";
import { card, control, empty, facts, heading, link, value } from "../lib/widgets.js";
import { openQuestion, standing } from "../run/standing.js";
import { message } from "./conversation.js";
import { Turns } from "./turns.js";
import { Workspace } from "./workspace.js";

const RUNS_AT_FIRST = 20;
const MESSAGES_AT_FIRST = 200;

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
  /** @type {{from: typeof wanted, active?: Run, questions: Question[], documents: StoredDocument[], usage: Usage} | undefined} */
  let read;
  /** @type {Map<string, LiveText>} */
  const live = new Map();
  const workspace = new Workspace(id);
  let entriesSeen = -1;

  /** The run that has the session's turn, or else the first in line. @param {Turns} turns */
  async function readActive({ unfinished, waiting }) {
    const first = [...unfinished].findLast((run) => !waiting.has(run)) ?? [...unfinished][0];
    if (!first) return undefined;
    /** @type {Run} */
    const run = await get(`v1/runs/${first}`);
    if (run.steps.some((step) => step.status === "running")) {
      if (!live.has(first)) live.set(first, new LiveText(first));
      await live.get(first)?.readOn();
    }
    return run;
  }

  function showEarlier() {
    messages *= 2;
    if (wanted.journal.earlier) wanted = start(2 * wanted.runs);
    reload();
  }

  return {
    async load() {
      const from = wanted;
      from.journal.wantMore();
      await from.journal.readOn();
      from.turns.take(from.journal.moments);
      const known = entriesSeen === from.journal.moments.length && read;
      const isBusy = from.turns.unfinished.size > 0;
      /** @type {[Run | undefined, Page<Question> | null, Page<StoredDocument> | null, Usage]} */
      const [active, questions, documents, usage] = await Promise.all([
        from.journal.more ? undefined : readActive(from.turns),
        isBusy ? get("v1/questions", { session: id }) : null,
        known ? null : get(within("v1/sessions", id, "/documents")),
        get(within("v1/sessions", id, "/usage")),
      ]);
      read = {
        from,
        active,
        usage,
        questions: questions?.items ?? [],
        documents: documents?.items ?? read?.documents ?? [],
      };
      entriesSeen = from.journal.moments.length;
      if (from.journal.more) reload();
      else workspace.follow(from.turns.filesChanged);
    },
    isLive: () => Boolean(read?.active && ["running", "queued"].includes(read.active.status)),
    view() {
      if (!read) return [heading(short(id, 200) || "Session"), !health.failure && empty("Loading…")];
      const { from, active, questions, documents, usage } = read;
      const said = [...from.turns.said.values()];
      const waiting = [...from.turns.waiting.values()].map((each) => ({ ...each, who: `${each.who}, not begun` }));
      const shown = [...said.slice(-messages), ...waiting];
      const ofOthers = questions.filter((asked) => asked.run_id !== active?.id);
      const conversation = h(
        "div.conversation.follow",
        { tabindex: 0, role: "group", "aria-label": "Conversation" },
        (from.journal.earlier || said.length > messages) &&
          h("div.pager", control("Show earlier messages", showEarlier)),
        h(
          "ol",
          shown.map((each) => message(id, each, live.get(each.run))),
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
          h("div", card(null, conversation), h("div.findings", active && standing(active), ofOthers.map(openQuestion))),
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
