// A small line chart of recent samples.

import { fill, h } from "./dom.js";
import { clock, count } from "./format.js";

const [WIDTH, HEIGHT, LEFT, TOP, BOTTOM] = [520, 160, 40, 8, 22];
const SHORTEST_SPAN = 60_000;
const GAP = 10_000;

function roundUp(number) {
  const power = 10 ** Math.floor(Math.log10(number));
  return [2, 4, 6, 10].map((factor) => factor * power).find((each) => each >= number);
}

// A series is {name, tone, points}, and a point is [time, value].
export function chart(title, series, end) {
  const points = series.flatMap((each) => each.points);
  const start = Math.min(end - SHORTEST_SPAN, ...points.map(([time]) => time));
  const top = roundUp(Math.max(2, ...points.map(([, value]) => value)));
  const x = (time) => (LEFT + ((time - start) / (end - start)) * (WIDTH - LEFT)).toFixed(1);
  const y = (value) => (TOP + (1 - value / top) * (HEIGHT - TOP - BOTTOM)).toFixed(1);

  const grid = [0, top / 2, top].map((value) => [
    h("line.grid", { x1: LEFT, x2: WIDTH, y1: y(value), y2: y(value) }),
    h(
      "text",
      { x: LEFT - 8, y: y(value), dy: 4, "text-anchor": "end" },
      value.toLocaleString("en-US", { notation: "compact" }),
    ),
  ]);
  const times = [
    [start, "start"],
    [(start + end) / 2, "middle"],
    [end, "end"],
  ].map(([time, anchor]) => h("text", { x: x(time), y: HEIGHT - 4, "text-anchor": anchor }, clock(time)));
  const lines = series.toReversed().map(({ tone, points }, place) =>
    unbroken(place === series.length - 1 || points.some(([, value]) => value) ? points : []).map((stretch) => {
      const path = stretch.map(([time, value]) => `${x(time)},${y(value)}`).join(" ");
      const floor = `${x(stretch.at(-1)[0])},${y(0)} ${x(stretch[0][0])},${y(0)}`;
      return [h(`path.area.${tone}`, { d: `M${path} ${floor}Z` }), h(`path.line.${tone}`, { d: `M${path}` })];
    }),
  );

  const legend = h("div.legend");
  const readAt = (time) =>
    fill(
      legend,
      series.map(({ name, tone, points }) =>
        h("span", h(`i.${tone}`), `${name} `, h("b", count((points.findLast(([at]) => at <= time) ?? [0, 0])[1]))),
      ),
    );
  const picture = h("svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": title }, grid, times, lines);
  picture.addEventListener("pointermove", (event) => {
    const across = (event.offsetX / picture.clientWidth) * WIDTH;
    readAt(start + ((across - LEFT) / (WIDTH - LEFT)) * (end - start));
  });
  picture.addEventListener("pointerleave", () => readAt(Infinity));
  readAt(Infinity);
  return h("section.card.chart", h("div.chart-head", h("h2", title), legend), picture);
}

// While Redis was away there are no samples, and a line across that would invent some.
function unbroken(points) {
  const stretches = [];
  for (const [index, point] of points.entries()) {
    if (!index || point[0] - points[index - 1][0] > GAP) stretches.push([]);
    stretches.at(-1).push(point);
  }
  return stretches;
}
