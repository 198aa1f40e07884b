// What needs attention, and how the calls have gone over time.

import { go, href, hrefWith } from "./address.js";
import { ask, asRefusal, seldom } from "./api.js";
import { chart, trend } from "./chart.js";
import { h } from "./dom.js";
import { code, empty, heading, link, problem, tabs } from "./parts.js";
import { logInButton, restartButton } from "./tree.js";
import { compact, count, lasted, minute, number, percent } from "./words.js";

const SPANS = [
  ["hour", "Hour"],
  ["", "Day"],
  ["week", "Week"],
  ["month", "Month"],
];
const MAX_CAUSE_LINES = 4;

const askFigures = seldom("figures", 5);

export async function load({ span, source }, signal) {
  // This comes first, or it would wait for the store behind the figures, which can be slow.
  const { items } = await ask("attention", {}, signal);
  const figures = await askFigures({ span, source }, signal).catch(asRefusal);
  return { items, figures, source };
}

export const render = ({ items, figures, source }) => [
  heading("Overview", items.length ? `${count(items.length, "thing")} to look at` : ""),
  h(
    "section.card.attention",
    { "aria-label": "Needs attention" },
    items.length ? items.map(item) : h("p.row", {}, h("span.dot.good"), "Nothing needs attention."),
  ),
  h(
    ".heading",
    {},
    h("h2", {}, source ? `Calls to ${source}` : "Calls to all servers"),
    source && h("a", { href: hrefWith({ source: "" }) }, "Show all"),
    h(".end", {}, tabs("Span", "span", SPANS)),
  ),
  figures.refusal ? problem(figures.refusal) : figuresView(figures, source),
];

function item(it) {
  const lines = it.cause.split("\n");
  const cause =
    lines.length > MAX_CAUSE_LINES ? [lines[0], ...lines.slice(1 - MAX_CAUSE_LINES)] : lines;
  return h(
    "article",
    { key: it.title, "aria-label": it.title },
    h(`span.dot.${it.tone}`),
    h("div", {}, h("b", {}, it.title), h("p.muted.prose", {}, cause.join("\n"))),
    remedy(it),
  );
}

function remedy(it) {
  if (it.command) return h("span", {}, `${it.label} `, code(it.command));
  if (it.link) return h("a.button", { href: href(it.link) }, it.label);
  return it.route === "login" ? logInButton(it.name) : restartButton(it.name);
}

function figuresView(figures, source) {
  if (!figures.sources.length) {
    return empty(
      "No calls in this span",
      "Try one under Tools, or point a client at ",
      code("hermes-actors connect"),
      ".",
    );
  }
  return [h(".charts", {}, charts(figures, source)), table(figures, source)];
}

const rateOf = ({ calls, failures }) => (calls ? percent(calls - failures, calls) : "–");
const within = (seconds) => (seconds === null ? "–" : `≤ ${lasted(seconds)}`);

function charts({ since, step, total, points }, source) {
  const start = (index) => since + index * step;
  const series = (key) => points.map((point) => point[key]);
  const one = (about, describe, filters = {}) =>
    chart({
      ...about,
      from: minute(since),
      to: "now",
      describe: (index) => `${minute(start(index))}: ${describe(points[index])}`,
      choose: (index) =>
        go({ view: "calls", source, since: start(index), until: start(index + 1), ...filters }),
    });
  const calls = {
    title: "Calls",
    figure: number(total.calls),
    remark: `${number(total.failures)} failed`,
    format: compact,
    layers: [
      { tone: "accent", bars: true, values: series("calls") },
      { tone: "bad", bars: true, values: series("failures") },
    ],
  };
  const rate = {
    title: "Success rate",
    figure: rateOf(total),
    top: 1,
    format: () => "100%",
    layers: [
      { tone: "good", values: points.map((it) => (it.calls ? 1 - it.failures / it.calls : null)) },
    ],
  };
  const latency = {
    title: "Median latency",
    figure: within(total.p50),
    remark: h("span.wary.key", {}, `p95 ${within(total.p95)}`),
    format: lasted,
    layers: [
      { tone: "wary", values: series("p95") },
      { tone: "accent", values: series("p50") },
    ],
  };
  const tokens = {
    title: "Estimated tokens",
    figure: compact(total.tokens),
    format: compact,
    layers: [{ tone: "accent", bars: true, values: series("tokens") }],
  };
  return [
    one(calls, (it) => `${count(it.calls, "call")}, ${number(it.failures)} failed`),
    one(rate, rateOf, { outcome: "failed" }),
    one(latency, (it) => `median ${within(it.p50)}, p95 ${within(it.p95)}`),
    one(tokens, (it) => count(it.tokens, "token")),
  ];
}

function table({ sources, since }, chosen) {
  const titles = ["Server", "Over time", "Calls", "Failed", "Success", "Median", "p95", "Tokens"];
  const failures = (it) =>
    it.failures
      ? link({ view: "calls", source: it.name, outcome: "failed", since }, number(it.failures))
      : number(it.failures);
  const row = (it) => {
    const name = h(
      "a",
      { href: hrefWith({ source: it.name }), "aria-current": it.name === chosen && "true" },
      it.name,
    );
    const cells = [
      trend(`Calls to ${it.name} over time`, it.trend),
      ...[
        number(it.calls),
        failures(it),
        rateOf(it),
        within(it.p50),
        within(it.p95),
        compact(it.tokens),
      ],
    ];
    return h(
      "tr",
      { key: it.name },
      h("th", { scope: "row" }, name),
      cells.map((cell) => h("td", {}, cell)),
    );
  };
  return h(
    ".card.table",
    {},
    h(
      "table.servers",
      { "aria-label": "Each server's calls" },
      h(
        "thead",
        {},
        h(
          "tr",
          {},
          titles.map((title) => h("th", { scope: "col" }, title)),
        ),
      ),
      h("tbody", {}, sources.map(row)),
    ),
  );
}
