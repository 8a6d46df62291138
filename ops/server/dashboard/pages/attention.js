// The inbox: parked steps by cause, uncertain calls, requests for approval, and questions.

import { advice, groupActions, parkedActions, parkedTitle } from "../actions/parked.js";
import { answerAction, approvalActions, resolveActions } from "../actions/steps.js";
import { get } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { ago, count, nameOfStep, plural, short } from "../lib/format.js";
import { health } from "../lib/health.js";
import { viewer } from "../lib/viewer.js";
import {
  badge,
  card,
  empty,
  evidence,
  facts,
  filterLink,
  heading,
  link,
  pager,
  runLink,
  sessionLink,
  table,
  value,
} from "../lib/widgets.js";

/** @param {string} key @param {string} status @param {string} title @param {Child} controls @param {Child[]} content */
function item(key, status, title, controls, ...content) {
  const head = h("div.item-head", h("h2", badge(status), h("span", title)), h("div.buttons", [controls]));
  return h("section.card.item", { key }, head, content);
}

/** @param {ParkedGroup} group */
function parkedGroup(group) {
  const { latest } = group;
  return item(
    group.id,
    "parked",
    parkedTitle(group),
    groupActions(group),
    h("p.hint", advice(group.cause)),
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

/** @param {StepInfo[]} steps */
function parkedTable(steps) {
  /** @type {import("../lib/widgets.js").Column<StepInfo>[]} */
  const columns = [
    ["Run", (step) => runLink(step.run_id)],
    ["Name", nameOfStep],
    ["Error", (step) => short(step.error)],
    ["Arguments", (step) => h("code", short(step.arguments, 60))],
    ["#Parked", (step) => ago(step.since)],
  ];
  if (viewer.may("operate")) columns.push(["#Actions", (step) => h("div.buttons", parkedActions(step))]);
  return card(null, table({ name: "Parked steps", columns, key: (step) => step.id }, steps));
}

/** @param {StepInfo} step */
function uncertainCall(step) {
  return item(
    step.id,
    "uncertain",
    `Did ${nameOfStep(step)} take effect?`,
    resolveActions(step),
    h("p.hint", "Look for its idempotency key in the system that it calls."),
    facts([
      ["Idempotency key", h("code", step.idempotency_key)],
      ["Run", runLink(step.run_id)],
      ["Held", ago(step.since)],
    ]),
    value("Why nobody knows", step.error ?? undefined, { tone: "warn" }),
    evidence(step),
  );
}

/** @param {Asking} request @param {string} title @param {Child} controls @param {Child} shown */
function asking(request, title, controls, shown) {
  return item(
    request.id,
    "waiting",
    title,
    controls,
    facts([
      ["Run", runLink(request.run_id)],
      ["Session", sessionLink(request.session_id)],
      ["Principal", filterLink("principal", request.principal)],
      ["Asked", ago(request.asked)],
      ["Expires", request.expires && ago(request.expires)],
    ]),
    value("Why it is asked again", request.problem ?? undefined, { tone: "warn" }),
    h("div.values", [shown], Object.keys(request.metadata).length > 0 && value("Metadata", request.metadata)),
  );
}

/** @param {Approval} request */
function approval(request) {
  const shown = value("Arguments", request.arguments, { whole: true });
  return asking(request, `May ${request.tool} go ahead?`, approvalActions(request), shown);
}

/** @param {Question} asked */
function question(asked) {
  const shown = [value("Question", asked.question, { whole: true }), value("Choices", asked.choices?.join("\n"))];
  return asking(asked, short(asked.question, 80), answerAction(asked), shown);
}

/** @typedef {"parked" | "uncertain" | "approvals" | "questions"} Tab */

/** @template T @param {Tab} tab @param {string} title @param {string} none @param {(items: T[]) => Child} draw */
function section(tab, title, none, draw, path = `v1/${tab}`) {
  /** @type {Page<T> | undefined} */
  let page;
  return {
    tab,
    title,
    none,
    /** @param {Query} paging */
    async load(paging) {
      page = await get(path, paging);
    },
    isEmpty: () => page && !page.items.length && !page.cursor,
    /** @param {Values} values */
    view: (values) =>
      page &&
      h(
        "div",
        { key: tab },
        [page.items.length > 0 && draw(page.items)],
        pager("attention", { ...values, tab }, page.cursor, `More: ${title.toLowerCase()}`),
      ),
  };
}

/** @param {Values} values @param {string} none What an empty tab says. */
function whenEmpty(values, none) {
  if (health.warning) return empty("This page is out of date, so it is not known what needs a person.");
  const isPart = values.cursor || values.group;
  if (!(isPart || values.tab || health.waiting)) return empty("Nothing needs a person.");
  const elsewhere = health.waiting ? `${plural(health.waiting, "item waits", "items wait")} in all. ` : "";
  if (isPart || values.tab) {
    return empty(
      isPart ? "Nothing is left on this page" : none,
      `. ${elsewhere}`,
      h("a", { href: link("attention") }, "See everything"),
    );
  }
  return empty(
    `${elsewhere}None can be acted on now: an expired request waits for a worker. If this lasts, run perdure doctor.`,
  );
}

/** @param {Values} given @returns {View} */
export function attentionPage(given) {
  const all = [
    viewer.confined || given.group
      ? section("parked", "Parked", "No step is parked", parkedTable)
      : section("parked", "Parked", "No step is parked", (groups) => groups.map(parkedGroup), "v1/parked/groups"),
    section("uncertain", "Uncertain", "No call is uncertain", (steps) => steps.map(uncertainCall)),
    section("approvals", "Approvals", "No call awaits approval", (requests) => requests.map(approval)),
    section("questions", "Questions", "No question is open", (questions) => questions.map(question)),
  ];
  const chosen = all.find(({ tab }) => tab === given.tab);
  const [shown, values] = chosen ? [[chosen], given] : [all, {}];
  const tabs = () =>
    [{ tab: undefined, title: "All" }, ...all].map(({ tab, title }) => {
      const waiting = tab ? health.fleet?.[tab] : health.waiting;
      const attributes = { href: link("attention", { tab }), "aria-current": tab === chosen?.tab && "page" };
      return h("a", attributes, title, waiting ? h("span.count", count(waiting)) : null);
    });
  return {
    load: () =>
      Promise.all(
        shown.map((each) => each.load({ group: values.group, cursor: values.cursor, limit: chosen ? 50 : 10 })),
      ),
    view: () => [
      heading("Needs attention", "Nothing here goes on until a person acts."),
      h("nav.tabs", { "aria-label": "Kinds" }, tabs()),
      shown.every((each) => each.isEmpty())
        ? card(null, whenEmpty(values, shown[0].none))
        : shown.map((each) => each.view(values)),
    ],
  };
}
