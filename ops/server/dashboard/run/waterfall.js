// A run's tree over time. Each row has a bar for each attempt, and a thin line where it waited.

import { rerunAction } from "../actions/runs.js";
import { h, redraw, reload } from "../lib/dom.js";
import { between, cost, count, duration, now, plural, short, sum, when, withoutCommand } from "../lib/format.js";
import { badge, control, runBadge, runLink } from "../lib/widgets.js";
import { standing } from "./standing.js";
import { gather, isNamed, isTop, statusOf } from "./steps.js";
import { endOf, note, story } from "./story.js";
import { CHILDREN_A_PAGE, ENTRIES_AT_ONCE, FEW_CHILDREN } from "./tree.js";

/** @typedef {import("./steps.js").Step} Step */
/** @typedef {import("./steps.js").Row} Row */
/** @typedef {import("./tree.js").RunNode} RunNode */
/** @typedef {import("./tree.js").Children} Children */
/** @typedef {{start: number, end: number}} Span */

const OPEN_BY_THEMSELVES = 10;
const BARS_SHOWN = 100;
/** @type {Record<string, string | undefined>} */
const STATES = { held: "parked or uncertain", absent: "not started, or removed" };

/** @param {number} depth */
function indent(depth) {
  return { paddingLeft: `${Math.min(depth, 8) * 14}px` };
}

/** @param {Span} span @param {string} kind @param {string} from @param {string | null} [to] By default, its end. */
function bar({ start, end }, kind, from, to) {
  /** @param {number} time */
  const share = (time) => Math.min(Math.max((100 * (time - start)) / (end - start), 0), 100);
  const left = share(Date.parse(from));
  return h(`i.${kind}`, {
    style: { left: `${left.toFixed(2)}%`, width: `${(share(to ? Date.parse(to) : end) - left).toFixed(2)}%` },
  });
}

/**
 * @param {{key: string, kind: string, depth: number, name: string, gist?: Child, status?: Child, bars: Child,
 *   took?: Child, spent?: Cost, isOpen: boolean, toggle: () => void}} head
 * @param {() => Child} body
 */
function row({ key, kind, depth, name, gist, status, bars, took, spent, isOpen, toggle }, body) {
  const what = h("span.what", { style: indent(depth) }, h("strong", name), h("span.hint", [gist]));
  const head = h(
    "button.line",
    { type: "button", "aria-expanded": String(isOpen), onclick: toggle },
    what,
    h("span.state", [status]),
    h("span.bars", [bars]),
    h("span.took.hint.number", [took]),
    h("span.cost.number", spent && Boolean(spent.cost || spent.unpriced) && cost(spent)),
  );
  return h(`div.row.${kind}`, { key }, head, isOpen && body());
}

/** @param {Moment[]} moments */
function spentIn(moments) {
  return sum(moments.flatMap((moment) => moment.usage ?? []));
}

/** @param {string} tone @param {string} status */
function isTrouble(tone, status) {
  return tone === "bad" || ["running", "parked", "uncertain"].includes(status);
}

/** @param {Brood} [found] */
function failuresIn(found) {
  const { failed = 0, cancelled = 0, held = 0 } = found?.counts ?? {};
  return failed + cancelled + held;
}

/** What `from_step` calls it, if a rerun can start there. @param {Step} step @param {Run} run */
function rerunPoint(step, run) {
  if (!run.ended || !isTop(run)) return null;
  const first = step.attempts[0]?.start;
  if (run.kind === "agent") return /^\d+(\.\d{1,9})?$/.test(step.id) && !first?.harness ? step.id : null;
  return isNamed(step.id) && (first?.question ? first.data?.name : step.name);
}

/** @param {Step} step @param {RunNode} node @param {Run} run @param {Span} span @param {number} depth */
function stepRow(step, node, run, span, depth) {
  const { marker, attempts, key } = step;
  const [tone, status] = statusOf(step, run, !node.journal.more);
  const isRunning = status === "running";
  const ended =
    step.live && !marker && status === step.live.status && !run.ended
      ? null
      : (step.stopped ?? step.story.at(-1)?.time ?? step.time);
  if (isTrouble(tone, status) && !node.opened.has(key) && node.opened.size < OPEN_BY_THEMSELVES)
    node.opened.set(key, true);
  const tries = attempts.at(-1)?.start.attempt ?? 0;
  const gist = marker?.calls ? marker.text || marker.calls.map((call) => call.name).join(", ") : step.arguments;
  const bars = attempts
    .slice(-BARS_SHOWN)
    .map((attempt) =>
      bar(
        span,
        attempt.start.question ? "wait" : endOf(attempt, isRunning)[0],
        attempt.start.time,
        attempt.end?.time ?? ended,
      ),
    );
  const from = rerunPoint(step, run);
  const toggle = () => {
    node.opened.set(key, !node.opened.get(key));
    redraw();
  };
  return row(
    {
      key,
      kind: "step",
      depth: depth + step.depth,
      name: short(step.name, 60),
      gist: [tries > 1 && `attempt ${tries} · `, short(gist, 100).replace(/^(\[\]|\{\})$/, "")],
      status: badge(tone || status, status),
      bars: [bar(span, "wait", step.time, ended), bars],
      took: status !== "not read yet" && between(step.time, ended),
      spent: spentIn(step.story),
      isOpen: Boolean(node.opened.get(key)),
      toggle,
    },
    () =>
      h(
        "div.story",
        story(step, node.live, isRunning),
        h("div.foot", h("span.id.hint", `Step ${step.id}`), from && rerunAction(run, from)),
      ),
  );
}

/** @param {RunRow} child @param {RunNode} parent @param {boolean} isOneOfMany @param {Span} span @param {number} depth */
function childRow(child, parent, isOneOfMany, span, depth) {
  const node = parent.nodes.get(child.id);
  const input = node?.journal.moments.find(({ type }) => type === "input");
  const toggle = () => {
    parent.toggleChild(child.id);
    redraw();
    reload();
  };
  return row(
    {
      key: child.id,
      kind: "child",
      depth,
      name: `${child.name}${isOneOfMany ? ` #${child.index}` : ""}`,
      gist: short(withoutCommand(child.why), 100),
      status: runBadge(child),
      bars: bar(span, `run.${child.status}`, child.accepted, child.ended),
      took: between(child.accepted, child.ended),
      spent: child.usage,
      isOpen: Boolean(node),
      toggle,
    },
    () => [
      h("div.story.hint", { style: indent(depth + 1) }, runLink(child.id), " ", input && note(input)),
      node?.run && h("div.findings", [standing(node.run)]),
      node?.run && rows(node, node.run, span, depth + 1),
    ],
  );
}

/** @param {Children} children @param {Brood} found */
function childrenPager(children, found) {
  /** @param {Partial<Children>} change */
  const show = (change) => () => {
    Object.assign(children, change);
    reload();
  };
  const { offset, onlyFailures } = children;
  const last = Math.max(Math.ceil(found.matching / CHILDREN_A_PAGE) - 1, 0) * CHILDREN_A_PAGE;
  const range = found.items.length
    ? `${count(offset + 1)} to ${count(offset + found.items.length)} of ${count(found.matching)}`
    : "None to show";
  const onchange = show({ onlyFailures: !onlyFailures, offset: 0 });
  const steps = {
    First: 0,
    Previous: Math.max(offset - CHILDREN_A_PAGE, 0),
    Next: Math.min(offset + CHILDREN_A_PAGE, last),
    Last: last,
  };
  return h(
    "div.pager",
    h("label.check", h("input", { type: "checkbox", checked: onlyFailures, onchange }), "Only failures"),
    h("span.hint", range),
    (last > 0 || offset > 0) && Object.entries(steps).map(([label, to]) => control(label, show({ offset: to }))),
  );
}

/** @param {Children} children @param {RunNode} node @param {Span} span @param {number} depth @param {string | null} ended */
function childrenRow(children, node, span, depth, ended) {
  const { moment, total, found, isOpen } = children;
  if (total === 1 && found?.items.length) return childRow(found.items[0], node, false, span, depth);
  const counts = found?.counts ?? {};
  const failures = failuresIn(found);
  const isGoing = Boolean(counts.unfinished || counts.held);
  const toggle = () => {
    children.isOpen = !children.isOpen;
    redraw();
    reload();
  };
  return row(
    {
      key: moment.id,
      kind: "children",
      depth,
      name: `${plural(total, "run")} of ${moment.name}`,
      gist: Object.entries(counts)
        .map(([state, number = 0]) => `${count(number)} ${STATES[state] ?? state}`)
        .join(", "),
      status: failures
        ? badge("bad", plural(failures, "failure"))
        : counts.done === total
          ? badge("done")
          : isGoing && badge("running"),
      bars: bar(span, `run.${failures ? "bad" : isGoing ? "info" : "good"}`, moment.time, isGoing ? null : ended),
      took: between(moment.time, isGoing ? null : ended),
      spent: found?.usage,
      isOpen,
      toggle,
    },
    () =>
      found && [
        total > FEW_CHILDREN && childrenPager(children, found),
        found.items.map((child) => childRow(child, node, true, span, depth + 1)),
      ],
  );
}

/** @param {Row[]} stretch @param {RunNode} node */
function foldRow(stretch, node) {
  const spent = sum(
    stretch.map((each) =>
      each.row === "step"
        ? spentIn(each.story)
        : (node.operations.get(each.key)?.found?.usage ?? spentIn([each.moment])),
    ),
  );
  /** @param {MouseEvent & {currentTarget: Element}} event */
  const onclick = ({ currentTarget }) => {
    const before = currentTarget.parentElement?.previousElementSibling;
    node.folds.unfold(stretch);
    redraw();
    before?.nextElementSibling?.querySelector("button")?.focus();
  };
  const unfold = h("button", { type: "button", onclick }, `${plural(stretch.length, "more row")}: show the first`);
  return h(
    "div.row.moment",
    { key: `fold ${stretch[stretch.length - 1].key}` },
    unfold,
    spent.cost > 0 && h("span.cost.number", cost(spent)),
  );
}

/** @param {RunNode} node @param {Run} run @param {Span} span @param {number} depth @returns {Child} */
function rows(node, run, span, depth) {
  const { moments, more } = node.journal;
  const readOn = () => {
    node.mostEntries += ENTRIES_AT_ONCE;
    reload();
  };
  const all = gather(moments, run, !more);
  /** @param {Row} each */
  const isNotable = (each) =>
    each.row === "step"
      ? isTrouble(...statusOf(each, run, !more))
      : failuresIn(node.operations.get(each.key)?.found) > 0;
  const drawn = node.folds.apply(all, isNotable, !more).map((each) => {
    if (Array.isArray(each)) return foldRow(each, node);
    if (each.row === "step") return stepRow(each, node, run, span, depth);
    const children = node.operations.get(each.key);
    if (children) return childrenRow(children, node, span, depth + 1, children.found?.ended ?? run.ended);
    // A child's row says how it began and ended.
    if (depth && ["input", "ended"].includes(each.moment.type)) return null;
    const { usage, time } = each.moment;
    const said = h("div", { style: indent(depth) }, when(time), " ", [note(each.moment)]);
    return h("div.row.moment", { key: each.key }, said, usage && h("span.cost.number", cost(usage)));
  });
  const pass = run.kind === "task" ? Number(moments.find(({ type }) => type === "intent")?.step) : 1;
  return [
    pass > 1 && h("p.hint", `It has restarted. What it did before its pass ${count(pass)} is deleted.`),
    drawn,
    more &&
      h("div.pager", moments.length < node.mostEntries ? "Reading later steps…" : control("Read later steps", readOn)),
  ];
}

/** @param {RunNode} node @param {Run} run */
function total(node, run) {
  if (!run.usage.requests) return null;
  const own = spentIn(node.journal.moments);
  const children = sum([...node.operations.values()].flatMap((each) => each.found?.usage ?? []));
  // While the run goes on, its parts are read a moment after its total.
  const rest = Math.max(sum([run.usage, { cost: -own.cost - children.cost, unpriced: 0 }]).cost, 0);
  const parts = [
    `${cost(own)} for its own requests`,
    node.operations.size > 0 && `${cost(children)} for its children`,
    rest > 0 && `${cost({ cost: rest, unpriced: 0 })} for what is not shown`,
  ];
  const whole = { ...run.usage, cost: sum([own, children, { cost: rest, unpriced: 0 }]).cost };
  return h(
    "div.row.moment.total",
    h("div", h("strong", "Total "), parts.filter(Boolean).join(" + ")),
    h("strong.cost.number", cost(whole)),
  );
}

/** @param {RunNode} node @param {Run} run */
export function waterfall(node, run) {
  const start = Date.parse(run.accepted);
  const span = { start, end: Math.max(run.ended ? Date.parse(run.ended) : now(), start + 1) };
  const axis = h("span.axis", h("span", "0"), h("span", duration((span.end - start) / 1000)));
  return h(
    "div.waterfall",
    h(
      "div.line.hint",
      h("span.what", "Step"),
      h("span.state"),
      axis,
      h("span.took.number", "Took"),
      h("span.cost.number", "Cost"),
    ),
    rows(node, run, span, 0),
    total(node, run),
  );
}
