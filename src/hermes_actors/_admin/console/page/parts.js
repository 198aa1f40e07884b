// The pieces that several views share.

import { ask, explain, refresh } from "./api.js";
import { h } from "./dom.js";

const TONES = new Map([
  ...["running", "ok", "replayed", "closed"].map((word) => [word, "good"]),
  ...["idle", "stopped", "cancelled", "detached"].map((word) => [word, "quiet"]),
  ...["starting", "restarting", "needs login", "half_open", "input_required", "repeated", "changed", "warning"]
    .map((word) => [word, "wary"]),
]);

export const badge = (word, text = word) => h(`span.badge.${TONES.get(word) ?? "bad"}`, {}, text);
export const empty = (title, ...advice) => h(".empty", {}, h("h2", {}, title), h("p", {}, advice));
export const code = (text) => h("code", {}, text);
export const block = (text) => h("pre", { tabindex: 0 }, text);
export const count = (n, noun) => `${n.toLocaleString("en")} ${noun}${n === 1 ? "" : "s"}`;

export const heading = (title, remark) =>
  h(".heading", {}, h("h1", {}, title), h("p.muted", {}, remark));

export const facts = (pairs) =>
  h("dl", {}, Object.entries(pairs).map(([name, value]) => [h("dt", {}, name), h("dd", {}, value)]));

export function lasted(seconds) {
  if (seconds < 1) return `${+(seconds * 1000).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  if (seconds < 60) return `${+seconds.toFixed(seconds < 10 ? 1 : 0)} s`;
  if (seconds < 3600) return `${Math.floor(seconds / 60)} min`;
  return seconds < 172800 ? `${Math.floor(seconds / 3600)} h` : `${Math.floor(seconds / 86400)} days`;
}

// An input that keeps `state[name]` up to date.
export const filter = (label, state, name) =>
  h("input", {
    type: "search",
    placeholder: label,
    "aria-label": label,
    value: state[name],
    oninput: (event) => {
      state[name] = event.target.value;
      refresh();
    },
  });

export const choice = (key, isChosen, choose, ...content) =>
  h("button.choice", {
    "data-key": key,
    "aria-pressed": String(isChosen),
    onclick: () => {
      choose();
      refresh();
    },
  }, content);

// Calls that are made from the page, each under a key of the view's choosing.
export class Trials {
  #outcomes = new Map();

  async run(key, name, json) {
    this.#outcomes.set(key, null);
    refresh();
    const failure = (error) => ({ text: explain(error), is_error: true });
    this.#outcomes.set(key, await ask("call", { name, arguments: json }).catch(failure));
    refresh();
  }

  show(key) {
    const outcome = this.#outcomes.get(key);
    return h(".result", { role: "status", "data-key": "result" },
      outcome === null && h("p.muted", {}, "Running. If it needs approval, it waits under Approvals."),
      outcome && [badge(outcome.is_error ? "failed" : "ok"), block(outcome.text)]);
  }
}
