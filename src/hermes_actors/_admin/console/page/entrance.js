// Getting in: the owner by a link, and an approver by signing in or by a token.

import { enter, refresh, ways } from "./api.js";
import { h } from "./dom.js";
import { code, problem } from "./parts.js";
import { action, onSubmit } from "./presses.js";

let failure = null;
let entering = null;

// A ticket leaves the address at once, so that it stays out of the browser's history.
export function useTicket() {
  if (location.hash.startsWith("#enter=")) {
    const ticket = location.hash.slice("#enter=".length);
    history.replaceState(null, "", sessionStorage.getItem("return") || "#overview");
    sessionStorage.removeItem("return");
    entering = tryToEnter({ ticket });
  }
  return entering;
}

export function entrance() {
  const { has_sign_in: hasSignIn, has_agents: hasAgents } = ways() ?? {};
  const remember = () => sessionStorage.setItem("return", location.hash);
  return h(
    "section.card.entrance",
    {},
    h("h1", {}, "The console is locked"),
    h("div", { role: "alert" }, failure && problem(failure)),
    h(
      "p",
      {},
      "If the gateway is yours, run ",
      code("hermes-actors console"),
      " for a link that lets you in.",
    ),
    (hasSignIn || hasAgents) && h("h2", {}, "To decide on held calls"),
    hasSignIn &&
      h("p", {}, h("a.button.primary", { href: "sign-in", onclick: remember }, "Sign in")),
    hasAgents && tokenForm(),
  );
}

function tokenForm() {
  const submit = async (form) => {
    await tryToEnter({ token: form.querySelector("input").value });
    form.reset();
    refresh();
  };
  return h(
    "form",
    { onsubmit: onSubmit(submit) },
    h(
      "label.field",
      {},
      h("span", {}, "The token of an agent with ", code("can_approve")),
      h("input", { type: "password", required: true, autocomplete: "off" }),
    ),
    action("Enter", "enter"),
  );
}

async function tryToEnter(proof) {
  failure = await enter(proof).then(
    () => null,
    (error) => error.message,
  );
}
