// Entering, choosing a view, and keeping it current.

import * as approvals from "./approvals.js";
import * as calls from "./calls.js";
import * as tools from "./tools.js";
import * as tree from "./tree.js";
import { Refusal, ask, enter, explain, notify } from "./api.js";
import { h, update } from "./dom.js";
import { badge, code, empty } from "./parts.js";
import { redraw } from "./presses.js";

const VIEWS = new Map(Object.entries({ tree, tools, calls, approvals }));
const POLL_MS = 1000;
const PATIENCE_MS = 10000;

let latest = 0;
let timer;
let waiting = 0;
let trouble = null;

const show = (selector, ...nodes) => update(document.querySelector(selector), nodes);

async function draw() {
  const turn = ++latest;
  clearTimeout(timer);
  if (location.hash.startsWith("#enter=")) {
    const ticket = location.hash.slice("#enter=".length);
    history.replaceState(null, "", "#tree");
    await enter(ticket).catch((error) => notify(explain(error), true));
    return draw();
  }
  const name = VIEWS.has(location.hash.slice(1)) ? location.hash.slice(1) : "tree";
  const [content, link] = await load(name);
  if (turn !== latest) return;
  redraw(() => {
    show("#trouble", ...(trouble ? [h("p", {}, `Trouble: ${trouble}`)] : []));
    if (content) show("main", h("div", { "data-key": name }, content));
  });
  document.querySelector("main").classList.toggle("stale", !content);
  show("#link", link);
  show("nav", ...[...VIEWS.keys()].map((view) =>
    h("a", { href: `#${view}`, "aria-current": view === name && "page" },
      view[0].toUpperCase() + view.slice(1),
      view === "approvals" && waiting > 0 && h("span.count", {}, waiting))));
  document.title = `${waiting ? `(${waiting}) ` : ""}hermes-actors`;
  timer = setTimeout(draw, POLL_MS);
}

async function load(name) {
  const signal = AbortSignal.timeout(PATIENCE_MS);
  const askInTime = (action, params) => ask(action, params, signal);
  try {
    ({ waiting, trouble } = await askInTime("pulse"));
    return [await VIEWS.get(name).render(askInTime), badge("ok", "live")];
  } catch (error) {
    if (!(error instanceof Refusal)) {
      console.warn(error);
      return [null, badge("restarting", "reconnecting")];
    }
    if (error.status !== 401) return [empty("This cannot be shown", error.message), badge("ok", "live")];
    const advice = ["Run ", code("hermes-actors console"), " for a link that lets you in."];
    return [empty("The console is locked", advice), badge("stopped", "locked")];
  }
}

addEventListener("hashchange", draw);
addEventListener("refresh", draw);
draw();
