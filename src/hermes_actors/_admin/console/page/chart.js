// Small charts over time. They stretch to any width, so their words are outside the drawing.

import { h } from "./dom.js";

const HEIGHT = 100;

// Each of `layers` has a `tone` and `values`, and is drawn as `bars` or as a line. `describe` gives
// the words for the point at an index, and `choose` is called when that is clicked.
export function chart({ title, figure, remark, layers, top, format, from, to, describe, choose }) {
  const highest = top ?? roundUp(Math.max(...layers.flatMap((layer) => layer.values)));
  const column = (_, index) =>
    h(
      "rect.column",
      { x: index, width: 1, height: HEIGHT, onclick: () => choose(index) },
      h("title", {}, describe(index)),
    );
  return h(
    "figure.card.chart",
    {},
    h(
      "figcaption",
      {},
      h("span.muted", {}, title),
      h("b", {}, figure),
      h("small.muted", {}, remark),
    ),
    h("small.muted", {}, highest > 0 ? format(highest) : "\u00a0"),
    drawing(`${title} over time`, layers, highest, layers[0].values.map(column)),
    h(".row", {}, h("small.muted", {}, from), h("small.muted.end", {}, to)),
  );
}

export const trend = (label, values) =>
  drawing(label, [{ tone: "accent", bars: true, values }], Math.max(...values));

function drawing(label, layers, highest, ...rest) {
  const frame = {
    viewBox: `0 0 ${layers[0].values.length} ${HEIGHT}`,
    preserveAspectRatio: "none",
  };
  const y = (value) => HEIGHT - (HEIGHT * value) / (highest || 1);
  const path = ({ tone, values, bars }) =>
    h(`path.${tone}.${bars ? "bars" : "line"}`, { d: (bars ? barsOf : lineOf)(values, y) });
  return h("svg", { ...frame, role: "img", "aria-label": label }, layers.map(path), rest);
}

// A bar is never too low to see.
const barsOf = (values, y) =>
  values
    .map((value, x) =>
      value ? `M${x + 0.1} ${HEIGHT}V${Math.min(y(value), HEIGHT - 2)}h.8V${HEIGHT}z` : "",
    )
    .join("");

// A line breaks where there were no calls, and a point on its own is a dot.
function lineOf(values, y) {
  const piece = (value, x) =>
    `${(values[x - 1] ?? null) === null ? "M" : "L"}${x + 0.5} ${y(value)}h0`;
  return values.map((value, x) => (value === null ? "" : piece(value, x))).join("");
}

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value || 1));
  return Number((Math.ceil(value / unit) * unit).toPrecision(2));
}
