// The standing grants that Always has left.

import { h } from "./dom.js";
import { act } from "./notices.js";
import { empty } from "./parts.js";
import { action } from "./presses.js";
import { moment } from "./words.js";

export const grantsView = (grants) =>
  grants.length
    ? h(".card.grants", {}, grants.map(grant))
    : empty("No standing grants", "Always makes one, for one agent and one tool.");

function grant({ id, agent, tool, project, granted_by: by, granted_at: at }) {
  const title = `${agent} may call ${tool}${project ? ` in ${project}` : ""}`;
  const done = () => `Calls of ${agent} to ${tool} are held again.`;
  return h(
    "article",
    { key: id, "aria-label": title },
    h("div", {}, h("b", {}, title), h("p.muted", {}, `Granted by ${by} on ${moment(at)}`)),
    action("Revoke", `revoke ${id}`, {
      work: () => act(`Revoke ${tool} for ${agent}`, "revoke", { id }, done),
    }),
  );
}
