// The inbox: parked steps by cause, uncertain calls, and requests for approval.

import * as actions from "./actions.js";
import { get, viewer } from "./api.js";
import { h, region } from "./dom.js";
import { ago, count, plural, short } from "./format.js";
import { badge, card, empty, evidence, facts, heading, link, pager, runLink, table, value } from "./widgets.js";

const CAUSES = {
  crash: ["crashes its process", "Fix the crash and deploy, then requeue."],
  hang: ["hangs", "Fix the hang or raise its timeout, then requeue."],
  lost: ["takes its whole worker down", "Look for a memory limit on the host, then requeue."],
  exhausted: ["has spent its retries", "Requeue once the service that it calls is back."],
  quota: ["has spent its model's quota", "Raise the quota, then requeue."],
  environment: ["cannot work in its surroundings", "Fix the key, the model's name or the missing library, then requeue."],
  code: ["has an error in its code", "Fix the workflow and deploy, then requeue."],
  mismatch: ["does not match its journal", "Deploy code that fits and requeue, or run perdure parked accept."],
  unknown: ["is unknown to the workers", "Deploy a worker that knows the name and requeue, or discard a misspelt one."],
  corrupt: ["has corrupt data", "Run perdure doctor, then requeue or discard."],
  failed: ["could not be undone", "Requeue, or undo the effect by hand and discard."],
};

export function groupTitle(group) {
  return `${group.name} ${CAUSES[group.cause]?.[0] ?? "could not be run"}`;
}

function item(status, title, controls, ...content) {
  return h("section.card.item", h("div.item-head", h("h2", badge(status), title), h("div.buttons", controls)), content);
}

function parkedGroup(group) {
  const all = group.count > 1 ? ` all ${count(group.count)}` : "";
  const latest = group.latest;
  return item(
    "parked",
    groupTitle(group),
    [actions.discard({ group: group.id }, `Discard${all}`), actions.requeue({ group: group.id }, `Requeue${all}`)],
    h("p.hint", CAUSES[group.cause]?.[1]),
    facts([
      ["Steps", h("a", { href: link("attention", { tab: "parked", group: group.id }) }, plural(group.count, "step"))],
      ["Cause", group.cause],
      ["Agent", group.agent],
      ["First parked", ago(group.since)],
      ["Latest run", latest && runLink(latest.run_id)],
      ["Attempts", latest?.attempts],
    ]),
    latest && [value("Error", latest.error ?? undefined, { tone: "bad" }), evidence(latest)],
  );
}

function parkedTable(steps) {
  const columns = [
    ["Run", (step) => runLink(step.run_id)],
    ["Name", (step) => step.name],
    ["Error", (step) => short(step.error)],
    ["Arguments", (step) => h("code", short(step.arguments, 60))],
    ["#Parked", (step) => ago(step.since)],
    [
      "#",
      (step) =>
        h(
          "div.buttons",
          actions.discard({ runs: [step.run_id] }),
          actions.requeue({ runs: [step.run_id] }, "Requeue", ""),
        ),
    ],
  ];
  return card(null, table(columns, steps));
}

function uncertainCall(step) {
  return item(
    "uncertain",
    `Did ${step.name} take effect?`,
    actions.resolve(step),
    h("p.hint", "Look for its idempotency key in the system that it calls."),
    facts([
      ["Idempotency key", h("span.id", step.idempotency_key)],
      ["Run", runLink(step.run_id)],
      ["Held", ago(step.since)],
    ]),
    value("Why nobody knows", step.error ?? undefined, { tone: "warn" }),
    evidence(step),
  );
}

function approval(request) {
  return item(
    "waiting",
    `May ${request.tool} go ahead?`,
    actions.decide(request.id, request.tool, request.arguments),
    facts([
      ["Run", runLink(request.run_id)],
      ["Session", short(request.session_id)],
      ["Principal", short(request.principal)],
      ["Asked", ago(request.asked)],
      ["Expires", request.expires && ago(request.expires)],
    ]),
    h(
      "div.values",
      value("Arguments", request.arguments, { whole: true }),
      Object.keys(request.metadata).length > 0 && value("Metadata", request.metadata),
    ),
  );
}

function sections(values) {
  const grouped = !viewer.confined && !values.group;
  return [
    grouped
      ? { tab: "parked", title: "Parked", path: "v1/parked/groups", draw: (groups) => groups.map(parkedGroup) }
      : { tab: "parked", title: "Parked", path: "v1/parked", draw: parkedTable },
    { tab: "uncertain", title: "Uncertain", path: "v1/uncertain", draw: (steps) => steps.map(uncertainCall) },
    { tab: "approvals", title: "Approvals", path: "v1/approvals", draw: (requests) => requests.map(approval) },
  ];
}

export function attentionPage(page, values) {
  const all = sections(values);
  const shown = all.filter(({ tab }) => !values.tab || tab === values.tab);
  const [tabs, inbox] = [region("nav.tabs"), region("div.stack")];
  page.append(heading("Needs attention", "Nothing here goes on until a person acts."), tabs, inbox);

  const drawTabs = (counts) =>
    [{ title: "All" }, ...all].map(({ tab, title }) =>
      h(
        "a",
        { href: link("attention", { tab }), "aria-current": tab === values.tab && "page" },
        title,
        counts[tab] ? h("span.count", count(counts[tab])) : null,
      ),
    );
  const drawInbox = (pages) => {
    if (pages.every(({ items, cursor }) => !items.length && !cursor))
      return card(null, empty("Nothing needs a person."));
    return shown.map(({ tab, title, draw }, index) => [
      pages[index].items.length > 0 && draw(pages[index].items),
      pager("attention", { ...values, tab }, pages[index].cursor, `More: ${title.toLowerCase()}`),
    ]);
  };
  return async (fleet) => {
    const paging = { group: values.group, cursor: values.cursor, limit: values.tab ? 50 : 10 };
    inbox.show(await Promise.all(shown.map(({ path }) => get(path, paging))), drawInbox);
    const { parked, uncertain, approvals } = (await fleet) ?? {};
    tabs.show({ parked, uncertain, approvals }, drawTabs);
  };
}
