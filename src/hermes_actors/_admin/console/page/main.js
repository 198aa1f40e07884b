// Keeping the view current, and the frame around it.
//
// A view is a module with `load(place, signal)`, which fetches its data, and `render(data, place)`,
// which describes it. A newer load aborts the older, so a late answer is never drawn.

import { address, href } from "./address.js";
import { ask, leave, Refusal, refresh, Silence } from "./api.js";
import * as approvals from "./approvals.js";
import * as audit from "./audit.js";
import * as calls from "./calls.js";
import { h, update } from "./dom.js";
import { entrance, useTicket } from "./entrance.js";
import { notices } from "./notices.js";
import * as overview from "./overview.js";
import { badge, code, empty } from "./parts.js";
import { guardLayout } from "./presses.js";
import * as tools from "./tools.js";
import * as tree from "./tree.js";
import { capital, clock } from "./words.js";

const OWNERS_VIEWS = new Map(Object.entries({ overview, tree, tools, calls, approvals, audit }));
const APPROVERS_VIEWS = new Map(Object.entries({ approvals }));
const POLL_MS = 1000;
const SLOWEST_POLL_MS = 15_000;
// A view that is slow to load waits this many times as long, to spare the store.
const REST = 4;

let loading = new AbortController();
let timer;
let link = "connecting";
let pulse = null;
let heardAt = null;
// What was last loaded: the view's name, its address, and its data or why it has none.
let shown = {};

const views = () => (pulse?.is_owner ? OWNERS_VIEWS : APPROVERS_VIEWS);
const nameOf = ({ view }) => (views().has(view) ? view : [...views().keys()][0]);

async function load() {
  loading.abort();
  clearTimeout(timer);
  loading = new AbortController();
  const { signal } = loading;
  const began = Date.now();
  await useTicket();
  const place = address();
  try {
    pulse = await ask("pulse", {}, signal);
    [link, heardAt] = ["live", Date.now()];
    const data = await views().get(nameOf(place)).load(place, signal);
    shown = { name: nameOf(place), at: href(place), data };
  } catch (error) {
    if (signal.aborted) return;
    take(error, place);
  }
  const rest = Math.min(SLOWEST_POLL_MS, REST * (Date.now() - began));
  timer = setTimeout(load, Math.max(POLL_MS, rest));
  draw();
}

function take(error, place) {
  if (error.status === 401) {
    [link, pulse, shown] = ["locked", null, {}];
  } else if (error instanceof Silence) {
    link = "away";
  } else {
    if (!(error instanceof Refusal)) reportError(error);
    if (link !== "live") link = "connecting";
    shown = { name: nameOf(place), at: href(place), refusal: error.message };
  }
}

function draw() {
  const place = address();
  const isCurrent = shown.at === href(place);
  const main = {
    class: link === "away" && "stale",
    "aria-busy": link === "live" && !isCurrent && "true",
  };
  guardLayout(() =>
    update(document.getElementById("page"), [
      header(place),
      h("div", { id: "trouble", role: "status" }, trouble()),
      h("main", main, content(place)),
      notices(),
    ]),
  );
  const waiting = link === "live" && pulse.waiting ? `(${pulse.waiting}) ` : "";
  document.title = `${waiting}hermes-actors`;
}

function content(place) {
  if (link === "locked") return entrance();
  if (shown.name !== nameOf(place)) return link !== "away" && h("p.muted", {}, "Loading…");
  if (shown.refusal) return empty("This cannot be shown", shown.refusal);
  try {
    return h("div", { key: shown.name }, views().get(shown.name).render(shown.data, place));
  } catch (error) {
    // Or else the last view would stay, and look current.
    reportError(error);
    return empty("This cannot be shown", error.message);
  }
}

function header(place) {
  const tab = (view) =>
    h(
      "a",
      { href: `#${view}`, "aria-current": view === nameOf(place) && "page" },
      capital(view),
      view === "approvals" && pulse.waiting > 0 && h("span.count", {}, pulse.waiting),
    );
  const signOut = () => leave().catch(console.warn).then(refresh);
  return h(
    "header",
    {},
    h(
      "span.brand",
      {},
      h("img", { src: "icon.svg", alt: "", width: 24, height: 24 }),
      "hermes-actors",
    ),
    pulse && h("nav", { "aria-label": "Views" }, [...views().keys()].map(tab)),
    h(
      "span.row.end",
      {},
      pulse && !pulse.is_owner && h("span.muted", {}, pulse.name),
      h(
        "span",
        { id: "link", role: "status" },
        badge({ live: "good", away: "bad" }[link] ?? "quiet", link),
      ),
      pulse && h("button.plain", { type: "button", onclick: signOut }, "Sign out"),
    ),
  );
}

function trouble() {
  if (link !== "away") return pulse?.trouble && h("p", {}, `Trouble: ${pulse.trouble}`);
  const since = heardAt ? ` What is shown is from ${clock(heardAt / 1000)}.` : "";
  const remedy = [
    " If it has ended, start one of its clients or ",
    code("hermes-actors run"),
    ". Then run ",
    code("hermes-actors console"),
    " for a new link.",
  ];
  return h("p", {}, `The gateway does not answer.${since}`, pulse?.is_owner !== false && remedy);
}

addEventListener("hashchange", () => {
  if (shown.name !== nameOf(address())) scrollTo(0, 0);
  draw();
  load();
});
addEventListener("refresh", load);
addEventListener("redraw", draw);
draw();
load();
