// What happened to one step, attempt by attempt, and the entries of a run that belong to no step.

import { h } from "../lib/dom.js";
import { between, byWhom, cost, plural, short, tokens, when } from "../lib/format.js";
import { badge, runLink, value, withRunLinks } from "../lib/widgets.js";

/** @typedef {import("./steps.js").Step} Step */
/** @typedef {import("./steps.js").Attempt} Attempt */

const LINES_SHOWN = 100;
/** @type {Record<string, string | undefined>} */
const MODES = { screen: "Screening", reconcile: "Reconciling", report: "Reporting" };
/** @type {Record<string, string | undefined>} */
const NOTES = {
  cancelled: "Told to stop",
  retried: "Requeued",
  discarded: "Discarded",
  signalled: "A signal came",
  files: "Files were written",
  document: "A document was changed",
  joined: "Joined the active run",
  context: "The context was summarised",
  unreadable: "An entry cannot be read",
};

/** What an entry adds to its step's story, if anything. @param {Moment} moment @returns {Child} */
export function sentence({ type, data, decision = "", ...moment }) {
  switch (type) {
    case "parked":
      return "Parked";
    case "uncertain":
      return "Nobody knows whether it took effect";
    case "asked":
      return `Asked for approval${moment.problem ? ` again: ${moment.problem}` : ""}`;
    case "decided": {
      const edits = data?.arguments ? `, with the changes ${short(data.arguments, 300)},` : "";
      return `${decision[0].toUpperCase()}${decision.slice(1)}${edits}${byWhom(data)}`;
    }
    case "resolved":
      return `${moment.question ? "Answered" : `Resolved as ${decision.replace("_", " ")}`}${byWhom(data)}`;
    case "not_done":
      return `The reconciler found no trace${moment.believed ? "" : ", but it is too early to be sure"}`;
    case "waiting":
      return data && withRunLinks(`Waits for ${data}`);
    case "received":
      return `Received a signal: ${short(data, 300)}`;
    case "late":
      return `Attempt ${moment.attempt} reported too late to count: ${short(data, 300)}`;
    case "document":
      return `Changed the document ${short(data?.name)}: ${short(data?.patch ?? data, 300)}`;
    case "files": {
      const paths = () => [...data.written, ...data.removed.map((/** @type {string} */ path) => `-${path}`)].join(", ");
      return (
        moment.volume === "workspace" &&
        data?.written &&
        `Changed ${plural(data.count, "file")}: ${short(paths(), 300)}`
      );
    }
    case "marker":
      return moment.started ? ["Started ", runLink(moment.started)] : moment.restarts && "Restarted with new arguments";
    default:
      return null;
  }
}

/** @param {Attempt} attempt @param {boolean} isRunning @returns {[Tone, string]} */
export function endOf({ end }, isRunning) {
  if (!end) return isRunning ? ["info", "running"] : ["quiet", ""];
  if (end.type === "marker") return end.ok ? ["good", "done"] : ["bad", "gave an error"];
  if (end.type === "aborted") return ["bad", end.why ?? end.cause ?? ""];
  return [end.type === "uncertain" ? "warn" : end.type === "parked" ? "bad" : "info", ""];
}

/** @param {Attempt} attempt @param {boolean} isRunning */
function attemptLine(attempt, isRunning) {
  const [{ start, end }, [tone, words]] = [attempt, endOf(attempt, isRunning)];
  const what =
    MODES[start.mode ?? ""] ??
    (start.question ? "Asked" : `Attempt ${start.attempt}${start.resumed ? ", resumed" : ""}`);
  return [
    h("strong", what),
    h("span.hint", ` on ${start.worker}`, (end || isRunning) && `, ${between(start.time, end?.time)}`, " "),
    h(`span.ink.${tone}`, words),
    value("Its last output", end?.output || undefined),
    value("Traceback", end?.traceback, { whole: true }),
  ];
}

/** @param {Step} step @param {import("../lib/journal.js").LiveText} written @param {boolean} isRunning */
export function story(step, written, isRunning) {
  const { marker } = step;
  const attempts = new Map(step.attempts.map((attempt) => [attempt.start, attempt]));
  const told = step.story.filter((moment) => attempts.has(moment) || sentence(moment));
  const lines = told.slice(-LINES_SHOWN).map((moment) => {
    const attempt = attempts.get(moment);
    return h(
      "li",
      { key: moment.id },
      when(moment.time),
      h("div", [attempt ? attemptLine(attempt, isRunning) : sentence(moment)]),
    );
  });
  const usage = step.story.findLast((moment) => moment.usage)?.usage;
  return [
    told.length > lines.length &&
      h("p.hint", `${plural(told.length - lines.length, "earlier entry", "earlier entries")}: perdure show has them.`),
    h("ol", lines),
    h(
      "div.values",
      value("Arguments", step.arguments),
      value("Reply", marker?.text || (isRunning ? written.of(step.id, "text") : undefined), { follow: isRunning }),
      marker?.calls?.map(({ name, arguments: given, settled }) =>
        value(`Call of ${short(name)}${settled ? `: ${short(settled.data, 300)}` : ""}`, given),
      ),
      value("Output", written.of(step.id, "output") ?? ((isRunning && step.live?.output) || undefined), {
        follow: true,
      }),
      marker &&
        !marker.calls &&
        value(marker.ok ? "Result" : "Error", marker.data, { tone: marker.ok ? "good" : "bad" }),
    ),
    marker?.files?.map((file) =>
      h("p.hint", `Attached: ${short(file.name ?? "a file")} (${file.media_type}). Its session's page shows it.`),
    ),
    usage && h("p.hint", `Its last request: ${tokens(usage)}, ${cost(usage)}.`),
  ];
}

/** @param {Moment} moment @returns {Child} */
export function note(moment) {
  const { type, data } = moment;
  if (type === "input") {
    const files = moment.files?.map((file) => file.name ?? file.media_type).join(", ");
    if (data === "" && !files) return h("strong", "A rerun, which goes on in the middle of a conversation");
    return [
      h("strong", moment.kind === "agent" ? "Prompt " : "Input "),
      short(data, 300),
      files && h("span.hint", ` with ${files}`),
    ];
  }
  if (type === "ended") return [h("strong", "Ended "), badge(moment.status ?? "")];
  const detail = moment.problem ?? (typeof data === "string" ? data : null);
  return [h("strong", NOTES[type] ?? type), detail ? `: ${short(detail, 300)}` : byWhom(data)];
}
