// Calls and requests for input that wait for a person.

import { act } from "./api.js";
import { h } from "./dom.js";
import { answers, inputs, onSubmit } from "./form.js";
import { block, code, empty, heading, lasted } from "./parts.js";

export async function render(ask) {
  const { questions } = await ask("approvals");
  return [
    heading("Approvals", `${questions.length} waiting`),
    h("section.narrow", {}, questions.length
      ? questions.map(question)
      : empty("Nothing waits for you", "A call is held here when its policy says ", code("approval: required"), ".")),
  ];
}

function question(it) {
  const isCall = it.kind === "call";
  return h("article.card", { "data-key": it.id },
    h(".row", {},
      h("h2", {}, isCall ? `${it.agent} wants to call ${it.tool}` : `${it.tool} asks ${it.agent} for input`),
      h("span.muted.end", {}, `${lasted(Math.max(1, Math.round(it.left)))} left`)),
    isCall ? heldCall(it) : request(it));
}

const decide = ({ id }, decision, content) =>
  act("decide", { id, decision, content }, decision === "deny" ? "Denied." : "Approved.");

// The next card slides into place, where the second half of a double click would land on it.
const onPress = (it, decision) => (event) => event.detail > 1 || decide(it, decision);

const heldCall = (it) => [
  block(it.shown),
  h(".buttons", {},
    h("button.primary", { onclick: onPress(it, "once") }, "Approve"),
    h("button", { title: "And every later call of this agent to this tool", onclick: onPress(it, "always") }, "Always"),
    h("button.end", { onclick: onPress(it, "deny") }, "Deny")),
];

function request(it) {
  const { message, url, requestedSchema: schema } = it.details;
  return h("form", { onsubmit: onSubmit((form) => decide(it, "once", answers(form, schema))) },
    h("p.prose", {}, String(message ?? "")),
    url && block(String(url)),
    inputs(it.id, schema),
    h(".buttons", {},
      h("button.primary", {}, "Send"),
      h("button.end", { type: "button", onclick: onPress(it, "deny") }, "Decline")));
}
