// The catalog, and one tool in full.

import { ask, asRefusal, seldom } from "./api.js";
import { h } from "./dom.js";
import { parse } from "./exact.js";
import { Form } from "./form.js";
import { act } from "./notices.js";
import {
  badge,
  block,
  code,
  empty,
  facts,
  heading,
  link,
  list,
  problem,
  searchBox,
  split,
  step,
} from "./parts.js";
import { action } from "./presses.js";
import { trial } from "./trial.js";
import { count, lasted, number, percent, spaced } from "./words.js";

const askFigures = seldom("figures", 2);

export async function load({ search, page, tool }, signal) {
  const found = await ask(
    "tools",
    { search, page: Math.trunc(Number(page)) || 0, chosen: tool },
    signal,
  );
  const address = found.chosen?.address;
  const figures = address && (await askFigures({ tool: address }, signal).catch(asRefusal));
  return { ...found, figures };
}

export function render({ total, found, page, pages, tools, chosen, figures }, place) {
  const title = heading(
    "Tools",
    place.search ? `${number(found)} of ${count(total, "tool")}` : count(total, "tool"),
  );
  if (!total && !found) {
    return [
      title,
      empty(
        "No tools yet",
        "They appear when a source is up. ",
        link({ view: "tree" }, "Tree"),
        " shows what holds one back.",
      ),
    ];
  }
  const listed = [
    h(".filters", {}, searchBox("Search tools", "search", { page: "" })),
    list(
      "Tools",
      tools.map(row),
      chosen?.key,
      !found && empty("No match", "Every word must be in a tool's name or description."),
    ),
    pages > 1 &&
      h(
        ".pager",
        {},
        step("Previous", page > 0 && { page: page - 1 }),
        h("span.muted", {}, `Page ${page + 1} of ${pages}`),
        step("Next", page + 1 < pages && { page: page + 1 }),
      ),
  ];
  const none = place.tool && !chosen ? "No tool has this name now" : "Choose a tool";
  return [
    title,
    split(
      "tool",
      listed,
      chosen ? details(chosen, figures) : empty(none, "See its schema and policy, and try a call."),
    ),
  ];
}

const flags = (tool) => [
  tool.has_changed &&
    (tool.is_held_back ? badge("bad", "changed, and held back") : badge("wary", "changed")),
  tool.warnings.length > 0 && badge("wary", "warning"),
  tool.breaker !== "closed" &&
    badge(tool.breaker === "open" ? "bad" : "wary", `breaker ${spaced(tool.breaker)}`),
];

const row = (tool) => ({
  key: tool.key,
  changes: { tool: tool.key },
  content: [
    h(
      "span.row",
      {},
      h("b", {}, tool.key),
      flags(tool),
      tool.tokens && h("span.muted.end", {}, `~${number(tool.tokens)} tokens`),
    ),
    h("span.muted.line", {}, tool.summary),
  ],
});

const details = (tool, figures) =>
  h(
    "section.card",
    { key: tool.key, "aria-label": tool.key },
    h(".row", {}, h("h2", {}, tool.key), flags(tool)),
    tool.diff && change(tool),
    tool.address && about(tool, figures),
  );

const about = (tool, figures) => [
  h("p.prose.description", { tabindex: 0 }, tool.description || "It has no description."),
  tool.warnings.map(problem),
  h("h3.label", {}, "Try it"),
  trial(
    `${tool.key} ${tool.schema}`,
    "Call",
    { name: tool.key },
    () => new Form(parse(tool.schema)),
  ),
  h("h3.label", {}, "The last day"),
  figures.refusal ? problem(figures.refusal) : figuresView(tool, figures.total),
  h("h3.label", {}, "Policy in force"),
  facts({ "Listed as": code(tool.listed_name), ...tool.policy }),
  h(
    "details",
    {},
    h("summary", {}, `Its definition, about ${count(tool.tokens, "token")}`),
    block(tool.definition),
  ),
];

function change({ key, diff, is_held_back: isHeldBack }) {
  const line = (text) => h({ "+": "ins", "-": "del" }[text[0]] ?? "span", {}, `${text}\n`);
  const work = () =>
    act(`Accept ${key}`, "accept", { key, diff }, () => `The change in ${key} is accepted.`);
  // A later change gets a button of its own, which a press meant for this one cannot reach.
  return h(
    "div",
    { key: diff },
    h("h3.label", {}, isHeldBack ? "It is held back until you accept this" : "It has changed"),
    h("pre.whole", {}, diff.split("\n").map(line)),
    action("Accept the change", `accept ${key}`, { work }),
  );
}

function figuresView({ address }, { calls, failures, p50, p95 }) {
  if (!calls) return h("p.muted", {}, "It has not been called.");
  return h(
    "p",
    {},
    h("b", {}, `${percent(calls - failures, calls)} succeeded`),
    " of ",
    link({ view: "calls", search: address }, count(calls, "call")),
    `. Half took at most ${lasted(p50)}, and 95% at most ${lasted(p95)}.`,
  );
}
