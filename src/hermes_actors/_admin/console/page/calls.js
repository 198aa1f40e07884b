// All of the history of calls, and a session or a script step by step.

import { change, hrefWith } from "./address.js";
import { ask, seldom } from "./api.js";
import { callView, outcomeBadge } from "./call.js";
import { h } from "./dom.js";
import { code, empty, filter, heading, link, list, searchBox, split, step } from "./parts.js";
import { clientName, count, joined, lasted, moment, number, projectName, spaced } from "./words.js";

const FILTERS = ["search", "outcome", "agent", "client", "project", "source", "session", "script"];
const FIRST_PAGE = { top: "" };
const OUTCOMES = [
  ["", "Any outcome"],
  ["failed", "Any failure"],
  ["running", "Running or held"],
  ["held", "Held"],
];

const askCallers = seldom("callers", 15);

export async function load(place, signal) {
  const params = {
    ...Object.fromEntries(FILTERS.map((name) => [name, place[name]])),
    since: Number(place.since) || undefined,
    until: Number(place.until) || undefined,
    top: place.top,
    chosen: place.call,
  };
  const page = await ask("calls", params, signal);
  return { ...page, callers: "step" in page ? null : await askCallers({}, signal) };
}

export const render = (page, place) => (page.callers ? history(page, place) : replay(page, place));

function history({ total, calls, chosen, callers, top, newer, older }, place) {
  const isFiltered = [...FILTERS, "since", "until"].some((name) => place[name]);
  const none = isFiltered
    ? empty("No match", "No call that is kept fits these filters.")
    : empty(
        "No calls yet",
        "Try one under Tools, or point a client at ",
        code("hermes-actors connect"),
        ".",
      );
  // To choose a call also holds the page still, or new calls would push it away.
  const rows = calls.map((call) => row(call, { top }));
  const listed = [
    list("Calls", rows, chosen?.request_id, !calls.length && none),
    h(
      ".pager",
      {},
      step("Newest", place.top && FIRST_PAGE),
      step("Newer", newer !== null && { top: newer }),
      step("Older", older && { top: older }),
    ),
  ];
  const hint = place.call
    ? empty("No such call", "It may have been pruned.")
    : calls.length > 0 &&
      empty("Choose a call", "See its waits and attempts, or replay its session.");
  return [
    heading(
      "Calls",
      count(total, "call"),
      isFiltered && link({ view: "calls" }, "Clear the filters"),
    ),
    filters(callers, place),
    split("call", listed, chosen ? callView(chosen) : hint),
  ];
}

function filters(callers, place) {
  const named = (name, label = String) => [
    ["", `Any ${name}`],
    ...callers[name].map((it) => [it, label(it)]),
  ];
  const outcomes = [...OUTCOMES, ...callers.outcome.map((it) => [it, spaced(it)])];
  return h(
    ".filters.of-calls",
    { class: place.call && "beside-list" },
    searchBox("Search by a tool's name, or an id", "search", { ...FIRST_PAGE, call: "" }),
    filter("Outcome", "outcome", outcomes, FIRST_PAGE),
    filter("Agent", "agent", named("agent"), FIRST_PAGE),
    filter("Client", "client", named("client"), FIRST_PAGE),
    filter("Project", "project", named("project"), FIRST_PAGE),
    timeInput("From", "since", place),
    timeInput("Until", "until", place),
    place.source &&
      h("a.button", { href: hrefWith({ ...FIRST_PAGE, source: "" }) }, `Only ${place.source} ✕`),
  );
}

// The address has seconds since the epoch, so it means the same in every time zone.
function timeInput(label, name, place) {
  const date = new Date(Number(place[name]) * 1000);
  const local = new Date(date - date.getTimezoneOffset() * 60_000).toJSON();
  const oninput = ({ target }) =>
    change({ ...FIRST_PAGE, [name]: new Date(target.value) / 1000 }, { replace: true });
  const value = local?.slice(0, 16) ?? "";
  return h(
    "label.row",
    {},
    h("span.muted", {}, label),
    h("input", { type: "datetime-local", value, oninput }),
  );
}

function replay({ total, calls, chosen, step: index, previous, next, earlier, later }, place) {
  const to = (id) => id && { call: id };
  const what = place.script
    ? ["The calls of ", link({ view: "calls", call: place.script }, `the script ${place.script}`)]
    : `The session ${place.session}`;
  const listed = [
    list(
      "Steps",
      calls.map((call) => row(call)),
      chosen?.request_id,
      !calls.length && empty("No calls", "None of them is kept."),
    ),
    (earlier || later) &&
      h(".pager", {}, step("Earlier steps", to(earlier)), step("Later steps", to(later))),
  ];
  return [
    heading("Replay", [what, ", in order of start. Nothing is run."]),
    h(
      ".filters",
      {},
      step("Previous", to(previous)),
      step("Next", to(next)),
      h("span", { role: "status" }, total > 0 && `Step ${number(index + 1)} of ${number(total)}`),
      h("span.end", {}, link({ view: "calls", call: chosen?.request_id }, "Leave the replay")),
    ),
    split("call", listed, chosen && callView(chosen)),
  ];
}

const row = (call, changes = {}) => ({
  key: call.request_id,
  changes: { ...changes, call: call.request_id },
  content: [
    h(
      "span.row",
      {},
      h("b", {}, call.tool || call.method),
      outcomeBadge(call),
      h("span.muted.end", {}, call.is_cut_off ? "unknown" : lasted(call.seconds)),
    ),
    h(
      "span.muted.line",
      {},
      joined(
        moment(call.started_at),
        call.agent,
        call.project && clientName(call.client),
        projectName(call.project),
      ),
    ),
  ],
});
