// How each action went. Each has a line of its own, and a failure stays until it is dismissed.

import { ask, refresh } from "./api.js";
import { h, redraw } from "./dom.js";

const SUCCESS_MS = 6000;
const MAX_SHOWN = 4;

// By what the action was, such as "Restart files".
const shown = new Map();

// `done` gives the words for an answer. This returns whether the action has succeeded.
export async function act(what, route, params, done) {
  shown.delete(what);
  redraw();
  const notice = await ask(route, params).then(
    (answer) => ({ text: done(answer) }),
    (error) => ({ text: `${what}: ${error.message}`, isBad: true }),
  );
  if (notice.text) shown.set(what, notice);
  if (shown.size > MAX_SHOWN) shown.delete(shown.keys().next().value);
  if (!notice.isBad) setTimeout(dismiss, SUCCESS_MS, what, notice);
  redraw();
  refresh();
  return !notice.isBad;
}

export const notices = () =>
  h(
    "div",
    { id: "notices", role: "log", "aria-label": "Outcomes" },
    [...shown].map(([what, notice]) =>
      h(
        "p.row",
        { key: what, class: notice.isBad && "failed" },
        h("span", {}, notice.text),
        h("button.plain", { type: "button", onclick: () => dismiss(what, notice) }, "Dismiss"),
      ),
    ),
  );

function dismiss(what, notice) {
  if (shown.get(what) === notice) shown.delete(what);
  redraw();
}
