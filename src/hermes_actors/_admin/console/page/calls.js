// The history of calls, one call's timeline, and the replay of a session.

import { refresh } from "./api.js";
import { h } from "./dom.js";
import { Trials, badge, block, choice, code, count, empty, facts, filter, heading, lasted } from "./parts.js";
import { action, onSubmit } from "./presses.js";

const wanted = { agent: "", tool: "", outcome: "" };
const trials = new Trials();
const WAITS = ["queued", "held", "backoff"];
let session = "";
// The record itself, so that it stays on the screen when newer calls push it off the list.
let chosen = null;

const button = (label, change, attributes) =>
  h("button", { ...attributes, onclick: () => { change(); refresh(); } }, label);

export async function render(ask) {
  const { calls, gaps, limit } = await ask("calls", session ? { session_id: session } : wanted);
  for (const call of calls) call.gap = gaps[call.request_id];
  if (session) chosen ??= calls[0];
  const isFiltered = Object.values(wanted).some(Boolean);
  return [
    heading(session ? "Replay" : "Calls", calls.length === limit ? `The latest ${limit}` : count(calls.length, "call")),
    h(".columns", {},
      h("section", {},
        session ? stepper(calls) : filters(calls),
        h(".card.list", {},
          (session ? calls : calls.toReversed()).map(row),
          !calls.length && (isFiltered
            ? empty("No match", "No call that is kept fits these filters.")
            : empty("No calls yet", "Try one under Tools, or point a client at ", code("hermes-actors connect"), ".")))),
      chosen ? details(chosen) : calls.length > 0 && empty("Choose a call", "See its waits and attempts, or replay its session.")),
  ];
}

function filters(calls) {
  const usual = ["ok", "tool_error", "timeout", "unavailable", "outcome_unknown", "approval_denied", "cancelled"];
  const outcomes = new Set([...usual, ...calls.map((it) => it.outcome), wanted.outcome].filter(Boolean));
  const choose = (event) => {
    wanted.outcome = event.target.value;
    refresh();
  };
  return h(".filters", { "data-key": "filters" },
    filter("Agent", wanted, "agent"), filter("Tool", wanted, "tool"),
    h("select", { "aria-label": "Outcome", oninput: choose },
      h("option", { value: "" }, "Any outcome"),
      [...outcomes].map((it) => h("option", { "data-key": it, selected: it === wanted.outcome }, it))));
}

function stepper(calls) {
  const at = calls.findIndex((it) => it.request_id === chosen?.request_id);
  return h(".filters", { "data-key": "stepper" },
    button("Previous", () => (chosen = calls[at - 1]), { disabled: at < 1 }),
    button("Next", () => (chosen = calls[at + 1]), { disabled: at + 1 >= calls.length }),
    h("span.muted", {}, `Step ${at + 1} of ${calls.length}. Nothing is run.`),
    button("Leave", () => (session = ""), { class: "end" }));
}

const row = (call) =>
  choice(call.request_id, call.request_id === chosen?.request_id, () => (chosen = call),
    h("span.row", {}, h("b", {}, call.tool || call.method), badge(call.outcome), h("span.muted.end", {}, lasted(call.duration_ms / 1000))),
    h("span.muted.line", {}, `${call.agent} · ${new Date(call.started_at).toLocaleString()}`));

function details(call) {
  const id = call.request_id;
  const replay = () => ([session, chosen] = [call.session_id, null]);
  return h("section.card", { "data-key": id, "aria-label": "The call" },
    h(".row", {}, h("h2", {}, call.tool || call.method), badge(call.outcome), !session && button("Replay its session", replay, { class: "end" })),
    facts({ Agent: call.agent, Request: code(id), Session: code(call.session_id), Gateway: code(call.gateway), "The tool": ran(call) }),
    call.error && h("pre.problem", {}, call.error),
    h("h3", {}, "Timeline"), timeline(call),
    h("h3", {}, "Arguments"), block(call.arguments ?? "Not recorded."),
    call.result !== null && [h("h3", {}, "Result"), block(call.result)],
    again(call), trials.show(id));
}

function again({ request_id: id, tool, arguments: json, gap }) {
  if (gap) return h("p.muted", {}, `It cannot be run again: its arguments were ${gap}. Make a new call under Tools.`);
  const run = (form) => trials.run(id, tool, form.querySelector("textarea").value);
  return h("details", { "data-key": "again" }, h("summary", {}, "Run it again"),
    h("form", { onsubmit: onSubmit(run) },
      h("label", {}, "This is a new call, with your rights.",
        h("textarea", { required: true, spellcheck: "false" }, json)),
      h(".buttons", {}, action("Yes, run it", `again ${id}`, { class: "primary" }))));
}

function ran(call) {
  if (["ok", "tool_error", "rpc_error", "input_required"].includes(call.outcome)) return "answered";
  if (call.outcome === "running") return "running";
  if (["repeated", "replayed"].includes(call.outcome)) return "not sent again";
  return call.may_have_run ? "may have run" : "did not run";
}

function timeline({ steps, duration_ms: whole, outcome }) {
  let attempt = 0;
  const all = [...steps, { at_ms: whole, kind: outcome === "running" ? "now" : "ended", detail: outcome }];
  return h("ol.timeline", {}, all.map((step, index) => {
    const length = (all[index + 1]?.at_ms ?? whole) - step.at_ms;
    const style = { marginLeft: `${(98 * step.at_ms) / whole}%`, width: `${(98 * length) / whole}%` };
    const tone = WAITS.includes(step.kind) ? ".wary" : step.kind === "failed" ? ".bad" : "";
    return h("li", {},
      h("span.muted", {}, lasted(step.at_ms / 1000)),
      h("span", {}, h("b", {}, step.kind === "attempt" ? `attempt ${++attempt}` : step.kind), " ", step.detail?.split("\n")[0]),
      h("span.track", {}, h(`span.bar${tone}`, { style })));
  }));
}
