// What was said, drawn as a conversation.

import { forkAction } from "../actions/runs.js";
import { h } from "../lib/dom.js";
import { asText, short, when } from "../lib/format.js";
import { badge, runLink, value, withRunLinks } from "../lib/widgets.js";
import { storedFile } from "./files.js";

/** @typedef {import("./turns.js").Said} Said */
/** @typedef {import("./turns.js").Call} Call */
/** @typedef {import("../lib/journal.js").LiveText} LiveText */

/** @param {string} session @param {Partial<import("./turns.js").Files>} [attached] */
function attachments(session, { entry, files = [] } = {}) {
  return files.map(({ number, name, media_type: type, size }) =>
    storedFile({ name: name ?? type, type, size, path: "dashboard/attachment", values: { session, entry, number } }),
  );
}

/** @param {string} session @param {Call} call @param {LiveText} [live] */
function toolCall(session, { name, arguments: given, result, notes, step, isStopped, isUndone }, live) {
  const status = result
    ? isUndone
      ? badge("warn", "undone")
      : badge(result.ok ? "done" : "failed")
    : badge(isStopped ? "quiet" : "info", isStopped ? "no result" : "under way");
  const isLong = asText(given ?? "", 0).length > 100;
  return h(
    "div.call",
    h("div.who", h("strong", short(name, 80)), h("code", short(given, 100)), status),
    isLong && h("details", h("summary", "All its arguments"), value("Arguments", given)),
    notes.map((note) => h("p.hint", [typeof note === "string" ? withRunLinks(note) : note])),
    value("Output", live?.of(step ?? "", "output"), { follow: true }),
    result && [
      value(result.ok ? "Result" : "Error", result.data, { tone: result.ok ? undefined : "bad" }),
      attachments(session, result),
    ],
  );
}

/** @param {string} session @param {Said} said @param {LiveText} [live] */
export function message(session, said, live) {
  const { key, kind, who, run, step } = said;
  if (kind === "end") {
    return h(
      "li.end",
      { key },
      badge(who),
      runLink(run),
      when(said.time),
      !said.isMoved && forkAction(session, run),
      Boolean(said.text) && h("p.hint", short(said.text, 600)),
    );
  }
  if (kind === "note") {
    return h(
      `li.note.${said.tone ?? "quiet"}`,
      { key },
      h("p", who),
      Boolean(said.text) && h("details", h("summary", "Summary"), value("Summary", said.text)),
    );
  }
  const text = step ? live?.of(step, "text") : said.text;
  const thinking = step ? live?.of(step, "thinking") : said.thinking;
  return h(
    `li.said.${kind}`,
    { key },
    h("div.who", h("strong", who), when(said.time), step && badge("info", "writing")),
    thinking && h("details", h("summary", "Thinking"), h("p.text.hint", thinking)),
    text !== undefined && text !== "" && h("p.text", asText(text)),
    said.choices &&
      h(
        "ul",
        said.choices.map((choice) => h("li", choice)),
      ),
    attachments(session, said.attached),
    said.calls?.map((call) => toolCall(session, call, live)),
  );
}
