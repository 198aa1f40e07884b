// Who is logged in to a server, and the login that is under way.

import { h } from "./dom.js";
import { act } from "./notices.js";
import { code } from "./parts.js";
import { action, onSubmit } from "./presses.js";
import { moment } from "./words.js";

export const loginView = (name, login) =>
  h(
    "section.login",
    { "aria-label": "Login" },
    login.accounts.map((it) => h("p", {}, account(it))),
    login.ending && h("p.muted", {}, login.ending),
    login.is_under_way && underWay(name, login),
  );

function account({ agent, is_logged_in: isLoggedIn, as: holder, issuer, until, renews }) {
  if (!isLoggedIn) return agent ? `${agent} is not logged in.` : "Nobody is logged in.";
  const who = `Logged in${holder ? ` as ${holder}` : ""} at ${issuer}, for ${agent ?? "all agents"}.`;
  if (!until) return `${who} It has no stated end.`;
  return renews
    ? `${who} Its token lasts until ${moment(until)}, and is renewed before then.`
    : `${who} The login ends on ${moment(until)}.`;
}

function underWay(name, login) {
  const url = URL.parse(login.url ?? "");
  if (!["http:", "https:"].includes(url?.protocol)) return h("p.muted", {}, "Asking its provider…");
  const answer = (what, address) =>
    act(`${what} the login to ${name}`, "login-answer", { name, address }, () => "");
  return h(
    "form",
    { onsubmit: onSubmit((form) => answer("Finish", form.querySelector("input").value)) },
    h(
      "p",
      {},
      h("a", { href: url.href, target: "_blank", rel: "noreferrer" }, `Continue at ${url.host}`),
    ),
    login.code
      ? h("p", {}, "The code is ", code(login.code))
      : h(
          "label.field",
          {},
          "If that ends at a page that does not load, paste its address",
          h("input", { type: "password", required: true, autocomplete: "off" }),
        ),
    h(
      ".buttons",
      {},
      !login.code && action("Finish", `answer ${name}`),
      action("Cancel", `answer ${name}`, { work: () => answer("Cancel") }),
    ),
  );
}
