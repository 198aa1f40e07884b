// The catalog, and one tool in full.

import { act } from "./api.js";
import { h } from "./dom.js";
import { answers, inputs } from "./form.js";
import { Trials, badge, block, choice, code, count, empty, facts, filter, heading, lasted } from "./parts.js";
import { action, onSubmit } from "./presses.js";

const state = { search: "", chosen: "" };
const trials = new Trials();

export async function render(ask) {
  const { total, found, tools, chosen } = await ask("tools", state);
  const title = heading("Tools", count(total, "tool"));
  if (!total) return [title, empty("No tools yet", "They appear here when a source is up. See Tree for what holds one back.")];
  return [
    title,
    h(".columns", {},
      h("section", {},
        h(".filters", {}, filter("Search tools", state, "search")),
        h(".card.list", {},
          tools.map(row),
          !found && empty("No match", "Every word must be in a tool's name or description."),
          found > tools.length && h("p.muted", {}, `${found - tools.length} more. Search to narrow them down.`))),
      chosen ? details(chosen) : empty("Choose a tool", "See its schema, policy and figures, and try a call.")),
  ];
}

const flags = (tool) => [
  tool.has_changed && badge("changed"),
  tool.warnings.length > 0 && badge("warning"),
  tool.breaker !== "closed" && badge(tool.breaker, `breaker ${tool.breaker.replace("_", " ")}`),
];

const row = (tool) =>
  choice(tool.address, tool.address === state.chosen, () => (state.chosen = tool.address),
    h("span.row", {}, h("b", {}, tool.address), flags(tool), h("span.muted.end", {}, `~${tool.tokens} tokens`)),
    h("span.muted.line", {}, tool.summary));

function details(tool) {
  const { address, schema } = tool;
  const run = (form) => trials.run(address, address, answers(form, schema));
  return h("section.card", { "data-key": address, "aria-label": address },
    h(".row", {}, h("h2", {}, address), flags(tool)),
    h("p.prose", {}, tool.description || "It has no description."),
    tool.warnings.map((warning) => h("pre.problem", {}, warning)),
    tool.diff && change(tool),
    h("form", { "data-key": `form ${JSON.stringify(schema)}`, onsubmit: onSubmit(run) },
      h("h3", {}, "Try it"), inputs(address, schema),
      h(".buttons", {}, action("Call", `call ${address}`, { class: "primary" }))),
    trials.show(address),
    h("h3", {}, "Since the gateway started"), figures(tool),
    h("h3", {}, "Policy in force"),
    facts({ Source: tool.source, "Listed as": code(tool.listed_name), ...tool.policy, "Breaker now": tool.breaker.replace("_", " ") }),
    h("details", { "data-key": "schema" }, h("summary", {}, `Definition, about ${count(tool.tokens, "token")}`), block(tool.definition)));
}

function change({ address, diff, is_blocked: isBlocked }) {
  const line = (text) => h({ "+": "ins", "-": "del" }[text[0]] ?? "span", {}, `${text}\n`);
  // A later change gets a button of its own, which a press meant for this one cannot reach.
  return h("div", { "data-key": `change ${diff}` },
    h("h3", {}, isBlocked ? "It has changed, and is blocked" : "It has changed"),
    block(diff.split("\n").map(line)),
    action("Accept the change", `accept ${address}`, { work: () => act("accept", { address, diff }, "Accepted.") }));
}

function figures({ outcomes, latencies, bounds }) {
  const calls = latencies.reduce((sum, n) => sum + n);
  if (!calls) return h("p.muted", {}, "It has not been called.");
  const bar = (n, index) => {
    const label = index < bounds.length ? `≤ ${lasted(bounds[index])}` : "more";
    return h(".bin", { role: "img", "aria-label": `${label}: ${count(n, "call")}` },
      h("small", {}, n || ""),
      h(".bar", { style: { height: `${(60 * n) / Math.max(...latencies)}px` } }),
      h("small.muted", {}, label));
  };
  return h("div", {},
    h("p", {}, h("b", {}, `${Math.floor((100 * ((outcomes.ok ?? 0) + (outcomes.replayed ?? 0))) / calls)}% succeeded`), ` of ${count(calls, "call")}`),
    h(".histogram", {}, latencies.map(bar)));
}
