// The sources, and the supervision tree.

import { act, refresh } from "./api.js";
import { h } from "./dom.js";
import { badge, block, code, count, empty, heading, lasted } from "./parts.js";
import { action, onSubmit } from "./presses.js";

let logShown = "";

export async function render(ask) {
  const [tree, logins] = await Promise.all([ask("tree", { log: logShown }), ask("logins")]);
  const up = tree.sources.filter((it) => ["running", "idle"].includes(it.state)).length;
  return [
    heading("Tree", `${up} of ${count(tree.sources.length, "source")} up · gateway ${tree.gateway} · pid ${tree.pid}`),
    h(".columns.even", {},
      h("section", {}, tree.sources.length
        ? tree.sources.map((it) => source(it, tree, logins))
        : empty("No sources yet", "Bring yours in with ", code("hermes-actors import"), ", then reload.")),
      h("section.card", {}, h("h2", {}, "Actors"), h("ul.tree", {}, actor(tree)))),
    tree.replicas && replicas(tree),
  ];
}

function replicas({ replicas: all, store_error: failure, gateway }) {
  return h("section", { "data-key": "replicas", "aria-label": "Replicas" },
    heading("Replicas", `${count(all.length, "replica")} · the buttons above act on this one`),
    failure && h("pre.problem", {}, `Other replicas are not shown: ${failure}`),
    all.map((it) => h("article.card", { "data-key": it.gateway, "aria-label": `Replica ${it.gateway}` },
      h(".row", {}, h("h2", {}, `${it.gateway} on ${it.host}`), it.gateway === gateway && badge("this one"),
        h("span.muted.end", {}, it.config_version ? `configuration ${it.config_version}` : "its own file")),
      it.config_error && h("pre.problem", { "data-key": "refusal" }, `It refuses version ${it.refused_version}: ${it.config_error}`),
      it.sources.map((each) => h("div", { "data-key": `source ${each.name}` },
        h(".row", {}, h("b", {}, each.name), badge(each.state), h("span.muted.end", {}, count(each.tools, "tool"))),
        each.last_error && h("small.muted", {}, each.last_error.split("\n")[0]))),
      h("details", { "data-key": "actors" }, h("summary", {}, "Actors"), h("ul.tree", {}, actor(it))))));
}

function source(it, tree, logins) {
  const { name } = it;
  const details = [
    count(it.tools, "tool"), it.protocol && `MCP ${it.protocol}`, it.pid && `pid ${it.pid}`,
    it.restarts && count(it.restarts, "restart"),
  ];
  const toggleLog = () => {
    logShown = logShown === name ? "" : name;
    refresh();
  };
  const canRun = !["refused", "detached"].includes(it.state);
  return h("article.card", { "data-key": name, "aria-label": name },
    h(".row", {},
      h("h2", {}, name), badge(it.state),
      h(".buttons.end", {},
        tree.with_login.includes(name) && action("Log in", `login ${name}`, {
          class: it.state === "needs login" && "primary",
          disabled: Object.hasOwn(logins.waiting, name),
          work: () => act("login", { name }),
        }),
        canRun && h("button", { "aria-expanded": String(logShown === name), onclick: toggleLog }, "Log"),
        canRun && action("Restart", `restart ${name}`, { work: () => act("restart", { name }, `Restarting ${name}.`) }))),
    h("p.muted", {}, details.filter(Boolean).join(" · ")),
    it.last_error && h("pre.problem", { "data-key": "error", tabindex: 0 }, `Last error: ${name} ${it.last_error}`),
    login(name, logins),
    logShown === name && h("div", { "data-key": "log" }, block(tree.log || "It has written nothing.")));
}

function login(name, { waiting, codes, failures }) {
  if (Object.hasOwn(failures, name)) return h("pre.problem", {}, `Not logged in. ${failures[name]}`);
  const url = Object.hasOwn(waiting, name) && URL.parse(waiting[name]);
  if (!url || !["http:", "https:"].includes(url.protocol)) return null;
  const paste = (form) => act("login-answer", { name, address: form.querySelector("input").value });
  return h("form", { "data-key": "login", onsubmit: onSubmit(paste) },
    h("p", {}, h("a", { href: url.href, target: "_blank", rel: "noreferrer" }, `Continue at ${url.host}`)),
    codes[name]
      ? h("p", {}, "The code is ", h("code", {}, codes[name]))
      : h("label", {}, "If that ends at a page that does not load, paste its address",
        h("input", { type: "password", required: true, autocomplete: "off" })),
    h(".buttons", {},
      !codes[name] && action("Finish", `answer ${name}`),
      action("Cancel", `answer ${name}`, { work: () => act("login-answer", { name }) })));
}

function actor(it) {
  const details = [
    it.pid && `pid ${it.pid}`, it.uptime !== null && `up ${lasted(Math.max(1, Math.round(it.uptime)))}`,
    it.restarts && count(it.restarts, "restart"),
  ];
  return h("li", { "data-key": it.name },
    h(".row", {}, h(it.state === "running" ? "span.dot.good" : "span.dot.wary"), h("b", {}, it.name),
      it.state === "running" ? h("span.unseen", {}, it.state) : badge(it.state), h("span.muted.end", {}, details.filter(Boolean).join(" · "))),
    it.last_error && h("small.muted", { "data-key": "error" }, it.last_error.split("\n")[0].replace(" Its last output:", "")),
    it.children.length > 0 && h("ul", {}, it.children.map(actor)));
}
