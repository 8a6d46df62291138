// A small line chart of recent samples.

import { h, redraw } from "./dom.js";
import { clock, count } from "./format.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [520, 160, 40, 8, 22];
const SHORTEST_SPAN = 60_000;
const GAP = 10_000;

/** @typedef {[time: number, value: number]} Point */
/** @typedef {{name: string, tone: Tone, points: Point[]}} Series */

/** The time under the pointer, by chart. @type {Map<string, number>} */
const pointedAt = new Map();

/** @param {number} number */
function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return [2, 4, 6].map((factor) => factor * power).find((each) => each >= number) ?? 10 * power;
}

/** @param {string} title @param {Series[]} series @param {number} end */
export function chart(title, series, end) {
  const points = series.flatMap((each) => each.points);
  const start = Math.min(end - SHORTEST_SPAN, ...points.map(([time]) => time));
  const top = roundUp(Math.max(2, ...points.map(([, value]) => value)));
  const x = (/** @type {number} */ time) => (LEFT + ((time - start) / (end - start)) * (WIDTH - LEFT)).toFixed(1);
  const y = (/** @type {number} */ value) => (TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM)).toFixed(1);

  const grid = [0, top / 2, top].map((value) => [
    h("line.grid", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    h(
      "text",
      { x: LEFT - 8, y: y(value), dy: 4, "text-anchor": "end" },
      value.toLocaleString("en-US", { notation: "compact" }),
    ),
  ]);
  const times = Object.entries({ start, middle: (start + end) / 2, end }).map(([anchor, time]) =>
    h("text", { x: x(time), y: HEIGHT - 4, "text-anchor": anchor }, clock(time)),
  );
  const lines = series.toReversed().map(({ tone, points }, place) =>
    unbroken(place === series.length - 1 || points.some(([, value]) => value) ? points : []).map((stretch) => {
      const path = stretch.map(([time, value]) => `${x(time)},${y(value)}`).join(" ");
      const floor = `${x(stretch[stretch.length - 1][0])},${y(0)} ${x(stretch[0][0])},${y(0)}`;
      return [h(`path.area.${tone}`, { d: `M${path} ${floor}Z` }), h(`path.curve.${tone}`, { d: `M${path}` })];
    }),
  );

  const read = pointedAt.get(title) ?? Infinity;
  const legend = series.map(({ name, tone, points }) =>
    h("span", h(`i.${tone}`), `${name} `, h("b", count(points.findLast(([at]) => at <= read)?.[1] ?? 0))),
  );
  /** @param {number} time */
  const point = (time) => {
    pointedAt.set(title, time);
    redraw();
  };
  /** @param {PointerEvent & {currentTarget: Element}} event */
  const onpointermove = ({ offsetX, currentTarget }) =>
    point(start + (((offsetX / currentTarget.clientWidth) * WIDTH - LEFT) / (WIDTH - LEFT)) * (end - start));
  const picture = { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title };
  return h(
    "section.card.chart",
    h("div.chart-head", h("h2", title), h("div.legend", legend)),
    h("svg", { ...picture, onpointermove, onpointerleave: () => point(Infinity) }, grid, times, lines),
  );
}

/** While Redis was away there are no samples, and a line across that would invent some. @param {Point[]} points */
function unbroken(points) {
  /** @type {Point[][]} */
  const stretches = [];
  for (const [index, point] of points.entries()) {
    if (!index || point[0] - points[index - 1][0] > GAP) stretches.push([]);
    stretches[stretches.length - 1].push(point);
  }
  return stretches;
}
