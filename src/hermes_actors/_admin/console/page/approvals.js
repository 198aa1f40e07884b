// Calls and requests for input that wait for a person.
//
// A card that has ended keeps its place and its size, and a new one goes last. So no card slides
// under a pointer that was aimed at another.

import { act, refresh } from "./api.js";
import { h } from "./dom.js";
import { answers, inputs } from "./form.js";
import { badge, block, code, empty, heading, lasted } from "./parts.js";
import { action, onSubmit } from "./presses.js";

const MAX_ENDED = 50;
const ENDINGS = {
  call: { once: "Approved", always: "Approved, from now on", deny: "Not approved" },
  elicitation: { once: "Answered", deny: "Not answered" },
};

// The questions on the screen, by id. One that has ended has a `decision`.
const cards = new Map();
let turns = 0;

const ended = () => [...cards.values()].filter((it) => it.decision);

function forget(some) {
  for (const { id } of some) cards.delete(id);
}

addEventListener("hashchange", () => cards.clear());

export async function render(ask) {
  const turn = ++turns;
  const shown = [...cards.values()].filter((it) => !it.decision).map((it) => it.id);
  const { questions, decisions } = await ask("approvals", { shown });
  if (turn === turns) take(questions, decisions);
  const clear = () => {
    forget(ended());
    refresh();
  };
  return [
    heading("Approvals", questions.length || !cards.size ? `${questions.length} waiting` : "Nothing waits"),
    h("section.narrow", {},
      [...cards.values()].map(card),
      ended().length > 0 && h("button", { "data-key": "clear", onclick: clear }, "Clear those that have ended"),
      !cards.size && empty("Nothing waits for you", "A call is held here when its policy says ", code("approval: required"), ".")),
  ];
}

function take(questions, decisions) {
  for (const it of cards.values()) {
    // One that neither waits nor has a decision is on a gateway that has lost the store for now.
    it.isOpen = false;
    it.decision ??= Object.hasOwn(decisions, it.id) ? decisions[it.id] : "deny";
  }
  for (const it of questions) cards.set(it.id, { ...it, isOpen: true });
  forget(ended().slice(0, -MAX_ENDED));
}

function card(it) {
  const isCall = it.kind === "call";
  const tool = it.project ? `${it.tool} in ${it.project}` : it.tool;
  return h("article.card", { "data-key": it.id },
    h("h2", {}, isCall ? `${it.agent} wants to call ${tool}` : `${tool} asks ${it.agent} for input`),
    h("p.muted.line", {}, it.isOpen && `${lasted(Math.max(1, Math.round(it.left)))} left`, h("span", { role: "status" }, ending(it))),
    h("fieldset", { disabled: !it.isOpen }, isCall ? heldCall(it) : request(it)));
}

function ending({ isOpen, kind, decision }) {
  if (isOpen) return null;
  if (!decision) return badge("warning", "Its gateway is out of reach");
  return badge(decision === "deny" ? "cancelled" : "ok", ENDINGS[kind][decision]);
}

const decide = ({ id }, decision, content) =>
  act("decide", { id, decision, content }, decision === "deny" ? "Denied." : "Approved.");

const choice = (label, it, decision, attributes) =>
  action(label, `decide ${it.id}`, { ...attributes, work: () => decide(it, decision) });

const heldCall = (it) => [
  block(it.shown),
  h(".buttons", {},
    choice("Approve", it, "once", { class: "primary" }),
    choice("Always", it, "always", { title: "And every later call of this agent to this tool" }),
    choice("Deny", it, "deny", { class: "end" })),
];

function request(it) {
  const { message, url, requestedSchema: schema } = it.details;
  return h("form", { onsubmit: onSubmit((form) => decide(it, "once", answers(form, schema))) },
    h("p.prose", {}, String(message ?? "")),
    url && block(String(url)),
    inputs(it.id, schema),
    h(".buttons", {},
      action("Send", `decide ${it.id}`, { class: "primary" }),
      choice("Decline", it, "deny", { class: "end" })));
}
