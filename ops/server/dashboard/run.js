// One run: where it stands, its timeline, and its session's documents.

import * as actions from "./actions.js";
import { get } from "./api.js";
import { h, region } from "./dom.js";
import { ago, between, cost, plural, short, tokens, withoutCommand } from "./format.js";
import { timeline } from "./timeline.js";
import { badge, card, facts, heading, link, runLink, value } from "./widgets.js";

const TONES = { parked: "bad", failed: "bad", uncertain: "warn", cancelled: "quiet" };
const PAGES_AT_ONCE = 2;

function controls(run) {
  if (run.status === "failed") return (!run.parent_id || run.detached) && actions.retry(run);
  if (run.ended) return null;
  const parked = run.steps.some((step) => step.status === "parked");
  return [actions.cancel(run), parked && [actions.discard({ runs: [run.id] }), actions.requeue({ runs: [run.id] })]];
}

function standing(run) {
  if (run.status === "done") return null;
  const title = run.ended ? (run.status === "failed" ? "It failed" : "It was cancelled") : "Waiting for";
  const waits = run.steps.filter((step) => step.status === "uncertain" || step.waits_for.startsWith("approval of"));
  const row = (tone, name, text, buttons) =>
    h(`div.finding.${tone}`, h("div", h("strong", name), h("div", text)), h("div.buttons", buttons));
  if (!waits.length) {
    return row(TONES[run.status] ?? "info", title, [
      withoutCommand(run.waits_for ?? run.error),
      run.behind && [" · ", runLink(run.behind)],
    ]);
  }
  return waits.map((step) =>
    step.status === "uncertain"
      ? row("warn", title, withoutCommand(step.waits_for), actions.resolve(step))
      : row("info", title, withoutCommand(step.waits_for), actions.decide(step.id, step.name, step.arguments)),
  );
}

function summary(run) {
  const filter = (name, text) => text && h("a", { href: link("runs", { [name]: text }) }, short(text, 60));
  const title = heading(run.name, h("span.id", run.id), controls(run));
  title.querySelector("h1").append(badge(run.status));
  return [
    title,
    h("div.findings", standing(run)),
    card(
      null,
      facts([
        ["Kind", run.kind],
        ["Session", filter("session", run.session_id)],
        ["Principal", filter("principal", run.principal)],
        ["Batch", filter("batch", run.batch)],
        ["Parent", run.parent_id && runLink(run.parent_id)],
        ["Joined", run.joined_id && runLink(run.joined_id)],
        ["Accepted", ago(run.accepted)],
        ["Took", run.ended && between(run.accepted, run.ended)],
        ["Tokens", run.usage.requests > 0 && tokens(run.usage)],
        ["Cost", run.usage.requests > 0 && `${cost(run.usage)} for ${plural(run.usage.requests, "request")}`],
      ]),
      h(
        "div.values",
        Object.keys(run.metadata).length > 0 && value("Metadata", run.metadata),
        run.status === "done" && value("Result", run.result, { tone: "good" }),
      ),
    ),
  ];
}

function documents(found) {
  if (!found.length) return null;
  return card(
    "Documents",
    h(
      "div.values",
      found.map((each) => value(`${short(each.name)}, revision ${each.revision}`, each.value)),
    ),
  );
}

export function runPage(page, _, id) {
  const [top, steps, stored] = [region(), region(), region()];
  const journal = { moments: [], last: null, more: true, pages: 0, wanted: PAGES_AT_ONCE };
  page.append(top, card("Timeline", steps), stored);

  async function readOn() {
    while (!journal.more || journal.pages < journal.wanted) {
      const { moments, last, more } = await get(`dashboard/runs/${id}/timeline`, { after: journal.last });
      journal.moments.push(...moments);
      Object.assign(journal, { last, more, pages: journal.pages + (more && moments.length > 0) });
      if (!more) break;
    }
  }
  function showMore() {
    journal.wanted = journal.pages + PAGES_AT_ONCE;
    window.dispatchEvent(new Event("perdure-changed"));
  }
  async function documentsOf(run) {
    const session = encodeURIComponent(run.parent_id ? run.id : run.session_id.toWellFormed());
    // A confined token may see a run and not all of its session.
    const page = await get(`v1/sessions/${session}/documents`).catch((error) =>
      error.status === 404 ? null : Promise.reject(error),
    );
    return page?.items ?? [];
  }

  return async () => {
    const [run] = await Promise.all([get(`v1/runs/${id}`), readOn()]);
    top.show(run, summary);
    const running = run.steps.some((step) => step.status === "running");
    steps.show([journal.last, run.steps, running && Date.now()], () => [
      timeline(journal.moments, run),
      journal.more && h("div.pager", h("button", { onclick: showMore }, "Show later steps")),
    ]);
    stored.show(await documentsOf(run), documents);
  };
}
