// What has happened that is not a call.

import { ask } from "./api.js";
import { h } from "./dom.js";
import { badge, empty, filter, heading, step } from "./parts.js";
import { joined, moment, number, spaced } from "./words.js";

export const load = ({ kind, until }, signal) =>
  ask("audit", { kind, until: Number(until) || undefined }, signal);

export function render({ events, kinds, older }, { until }) {
  const options = [["", "Any kind"], ...kinds.map((kind) => [kind, spaced(kind)])];
  return h(
    ".narrow",
    {},
    heading(
      "Audit",
      "What is not a call",
      h(".end", {}, filter("Kind", "kind", options, { until: "" })),
    ),
    events.length
      ? h(".card.events", {}, events.map(event))
      : empty(
          "Nothing yet",
          "Decisions, grants, logins and changes of configuration are listed here.",
        ),
    h(
      ".pager",
      {},
      step("Newest", until && { until: "" }),
      step("Older", older && { until: older }),
    ),
  );
}

const event = ({ id, kind, at, agent, count, detail }) =>
  h(
    "article",
    { key: id },
    h(
      "p.row",
      {},
      badge(["refused_token", "unclean_end"].includes(kind) ? "wary" : "quiet", spaced(kind)),
      h(
        "span.muted",
        {},
        joined(moment(at), agent, kind === "refused_token" && count > 1 && `× ${number(count)}`),
      ),
    ),
    h("p.prose", {}, detail),
  );
