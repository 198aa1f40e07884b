// Calls and requests for input that wait for a person, and the standing grants.
//
// A card that has ended keeps its place and its size, and a new one goes last. So no card slides
// under a pointer that was aimed at another.

import { ask, refresh } from "./api.js";
import { argumentList, spelledOut } from "./arguments.js";
import { h, redraw } from "./dom.js";
import { parse } from "./exact.js";
import { Form } from "./form.js";
import { grantsView } from "./grants.js";
import { badge, button, code, empty, heading, tabs } from "./parts.js";
import { action, onSubmit } from "./presses.js";
import { roughly } from "./words.js";

const MAX_ENDED = 50;
const ENDINGS = {
  call: { once: "Approved", always: "Approved for always", deny: "Denied" },
  elicitation: { once: "Answered", deny: "Declined" },
};

// The questions on the screen, by id. One that has ended has an `ending`.
const cards = new Map();
let visitor = null;

const ended = () => [...cards.values()].filter((card) => card.ending);

export async function load({ show }, signal) {
  if (show === "grants") return ask("grants", {}, signal);
  // Somebody else may have signed in at this tab.
  if (visitor !== sessionStorage.getItem("token")) cards.clear();
  visitor = sessionStorage.getItem("token");
  const open = [...cards.values()].filter((card) => !card.ending);
  const { questions, endings } = await ask("approvals", { shown: open.map((it) => it.id) }, signal);
  for (const card of open) Object.assign(card, { isWaiting: false, ending: endings[card.id] });
  for (const { details, ...question } of questions) {
    if (!cards.has(question.id)) cards.set(question.id, newCard(question, details));
    Object.assign(cards.get(question.id), question, { isWaiting: true });
  }
  forget(ended().slice(0, -MAX_ENDED));
  return { waiting: questions.length };
}

export function render({ grants, waiting }) {
  const show = tabs("Show", "show", [
    ["", "Waiting"],
    ["grants", "Grants"],
  ]);
  const remark = grants ? "Standing grants" : waiting ? `${waiting} waiting` : "Nothing waits";
  return h(
    ".narrow",
    {},
    heading("Approvals", remark, h(".end", {}, show)),
    grants ? grantsView(grants) : cardList(),
  );
}

const cardList = () => [
  [...cards.values()].map(cardView),
  ended().length > 0 && button("Clear those that have ended", () => forget(ended())),
  !cards.size &&
    empty(
      "Nothing waits for you",
      "A call is held here when its policy says ",
      code("approval: required"),
      ".",
    ),
];

function forget(some) {
  for (const { id } of some) cards.delete(id);
}

// What never changes is described once, since arguments can be a megabyte.
function newCard({ kind }, details) {
  if (kind === "call") return { content: argumentList(details) };
  const { message, url, requestedSchema: schema } = parse(details);
  const content = [message, url].map(
    (it) => typeof it === "string" && h("p.prose", {}, spelledOut(it)),
  );
  return { content: h("div", {}, content), form: schema && new Form(schema) };
}

function cardView(card) {
  const isCall = card.kind === "call";
  const tool = card.project ? `${card.tool} in ${card.project}` : card.tool;
  const title = isCall
    ? `${card.agent} wants to call ${tool}`
    : `${tool} asks ${card.agent} for input`;
  return h(
    "article.card.question",
    { key: card.id, "aria-label": title, class: card.ending && "ended" },
    h("h2", {}, spelledOut(title)),
    h(
      "p.muted.line",
      {},
      card.isWaiting && `${roughly(card.left)} left`,
      h("span", { role: "status" }, status(card)),
    ),
    card.rule && h("p", {}, `It is held since ${card.rule}.`),
    card.content,
    h("fieldset", { disabled: !card.isWaiting }, isCall ? choices(card, tool) : answerForm(card)),
    h("div", { role: "alert" }, card.failure && h("p.wrong", {}, card.failure)),
  );
}

function status({ isWaiting, kind, ending }) {
  if (isWaiting) return null;
  if (!ending) return badge("wary", "Its gateway is out of reach");
  const { decision, by } = ending;
  if (decision === "unknown") return badge("quiet", "No longer yours to decide");
  if (!by && decision !== "deny") return badge("good", ENDINGS[kind][decision]);
  if (!by) return badge("quiet", "Withdrawn, since its caller or its gateway has gone");
  if (by.startsWith("default, "))
    return badge("quiet", `Timed out ${by.slice("default, ".length)}`);
  return badge(decision === "deny" ? "bad" : "good", `${ENDINGS[kind][decision]} by ${by}`);
}

async function decide(card, decision, content) {
  card.failure = null;
  card.failure = await ask("decide", { id: card.id, decision, content }).then(
    () => null,
    (error) => `Your decision: ${error.message}`,
  );
  redraw();
  refresh();
}

const choice = (label, card, decision, attributes) =>
  action(label, `decide ${card.id}`, { ...attributes, work: () => decide(card, decision) });

function choices(card, tool) {
  const toggle = () => Object.assign(card, { isAsking: !card.isAsking });
  const always = { "aria-expanded": String(Boolean(card.isAsking)) };
  return [
    h(
      ".buttons",
      {},
      choice("Approve", card, "once", { class: "primary" }),
      // The second click of a double click must not take the question away again.
      !card.rule && button("Always…", (event) => event.detail < 2 && toggle(), always),
      choice("Deny", card, "deny", { class: "end" }),
    ),
    card.isAsking &&
      h(
        ".confirm",
        {},
        h(
          "p",
          {},
          `From now on ${card.agent} could call ${tool} with any arguments, and nobody would be asked. You can take that back under Grants.`,
        ),
        h(".buttons", {}, choice("Yes, always", card, "always"), button("No", toggle)),
      ),
  ];
}

function answerForm(card) {
  const send = () => {
    const json = card.form ? card.form.take() : "{}";
    return json && decide(card, "once", json);
  };
  return h(
    "form",
    { novalidate: true, onsubmit: onSubmit(send) },
    card.form?.render(),
    h(
      ".buttons",
      {},
      action("Send", `decide ${card.id}`, { class: "primary" }),
      card.form?.modeButton(),
      choice("Decline", card, "deny", { class: "end" }),
    ),
  );
}
