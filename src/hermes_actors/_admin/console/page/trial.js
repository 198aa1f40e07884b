// A form that calls a tool, with the outcome of its latest call.

import { ask, refresh, Silence } from "./api.js";
import { h, redraw } from "./dom.js";
import { badge, block, link } from "./parts.js";
import { action, onSubmit } from "./presses.js";

const FIRST_WAIT_MS = 50;
const LONGEST_WAIT_MS = 1000;

// By key, so that what was typed and what came of it are there after a visit to another view.
const trials = new Map();

// `target` has the tool's `name`, and may have its `project`.
export function trial(key, label, target, newForm) {
  if (!trials.has(key)) trials.set(key, { form: newForm(), outcome: null });
  const own = trials.get(key);
  return h(
    "form",
    { key, novalidate: true, onsubmit: onSubmit(() => run(own, target)) },
    own.form.render(),
    h(".buttons", {}, action(label, `call ${key}`, { class: "primary" }), own.form.modeButton()),
    h(".result", { role: "status" }, outcomeView(own.outcome)),
  );
}

async function run(own, target) {
  const json = own.form.take();
  own.outcome = json && { isRunning: true };
  if (!json) return;
  own.outcome = await call(target, json).catch((error) => ({
    text: error.message,
    is_error: true,
  }));
  redraw();
  refresh();
}

async function call(target, json) {
  const press = crypto.getRandomValues(new Uint32Array(4)).join("-");
  await ask("call", { ...target, press, arguments: json });
  for (let wait = FIRST_WAIT_MS; ; wait = Math.min(2 * wait, LONGEST_WAIT_MS)) {
    await new Promise((resume) => setTimeout(resume, wait));
    const { outcome } = await ask("outcome", { press }).catch((error) => {
      const lost = "The gateway went away during the call. It may have run: see what Calls says.";
      throw error instanceof Silence ? new Silence(lost) : error;
    });
    if (outcome) return outcome;
  }
}

function outcomeView(outcome) {
  if (!outcome) return null;
  if (outcome.isRunning) {
    const there = link({ view: "approvals" }, "Approvals");
    return h("p.muted", {}, "Running. If it needs a decision, it waits under ", there, ".");
  }
  return [outcome.is_error ? badge("bad", "failed") : badge("good", "ok"), block(outcome.text)];
}
