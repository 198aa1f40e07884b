// The sources, each of which opens to its instances, and the actors of each replica.

import { go, hrefWith } from "./address.js";
import { ask } from "./api.js";
import { h } from "./dom.js";
import { loginView } from "./login.js";
import { act } from "./notices.js";
import { badge, block, code, empty, facts, heading, link, problem, tabs } from "./parts.js";
import { action } from "./presses.js";
import { count, joined, megabytes, roughly } from "./words.js";

const isBroken = (it) => ["bad", "wary"].includes(it.tone);

export const load = ({ source, show }, signal) =>
  ask("tree", { opened: source, with_actors: show === "actors" }, signal);

export function render({ gateway, pid, sources, replicas, store_error: storeError }) {
  const broken = sources.filter(isBroken).length;
  const remark = joined(
    count(sources.length, "source"),
    broken && `${broken} broken`,
    replicas.length > 1 ? count(replicas.length, "replica") : `gateway ${gateway} · pid ${pid}`,
  );
  const show = tabs("Show", "show", [
    ["", "Sources"],
    ["actors", "Actors"],
  ]);
  return [
    heading("Tree", remark, h(".end", {}, show)),
    storeError && replicas[0].host && problem(`Other replicas are not shown: ${storeError}`),
    replicas[0].actors ? replicas.map(replica) : sourceList(sources),
  ];
}

export const restartButton = (name) => {
  const done = ({ replicas, are_all_told: areAllTold }) => {
    const told = `${name} is being restarted${replicas > 1 ? ` at ${replicas} replicas` : ""}.`;
    return areAllTold ? told : `${told} The store is away, so other replicas may not hear of it.`;
  };
  return action("Restart", `restart ${name}`, {
    work: () => act(`Restart ${name}`, "restart", { name }, done),
  });
};

export function logInButton(name, attributes = {}) {
  const work = async () => {
    if (await act(`Log in to ${name}`, "login", { name }, () => ""))
      go({ view: "tree", source: name });
  };
  return action("Log in", `login ${name}`, { ...attributes, work });
}

const sourceList = (sources) =>
  sources.length
    ? h(".card.sources", {}, sources.map(source))
    : empty(
        "No sources yet",
        "Bring yours in with ",
        code("hermes-actors import"),
        ", and then reload.",
      );

function source(it) {
  const { name, instances } = it;
  const figures = joined(
    count(it.tools, "tool"),
    it.running > 1 && `${it.running} running`,
    it.memory_bytes && megabytes(it.memory_bytes),
    it.restarts && count(it.restarts, "restart"),
  );
  return h(
    "article",
    { key: name, "aria-label": name },
    h(
      "a.summary",
      {
        href: hrefWith({ source: instances ? "" : name }),
        "aria-expanded": String(Boolean(instances)),
      },
      h("b", {}, name),
      h("span", {}, badge(it.tone, it.words)),
      h("span.muted.line", {}, !instances && it.problem),
      h("span.muted", {}, figures),
    ),
    instances && opened(it),
  );
}

function opened({ name, instances, login, log }) {
  const canRun = instances.some((it) => !["refused", "detached"].includes(it.state));
  const needsLogin = instances.some((it) => it.state === "needs login");
  return h(
    ".opened",
    {},
    h(
      ".buttons",
      {},
      login && logInButton(name, { class: needsLogin && "primary", disabled: login.is_under_way }),
      canRun && restartButton(name),
      link({ view: "calls", source: name }, "Its calls"),
      link({ view: "tools", search: name }, "Its tools"),
    ),
    login && loginView(name, login),
    h(".instances", {}, instances.map(instance)),
    h("h2.label", {}, "Its log"),
    log ? h(".tail", {}, block(log)) : h("p.muted", {}, "It has written nothing."),
  );
}

function instance(it, index) {
  const whose = it.replica
    ? `Replica ${it.replica} on ${it.host}`
    : it.serves && `For ${it.serves}`;
  return h(
    "section.instance",
    { key: it.path ?? it.replica ?? index },
    h(".row", {}, h("b", {}, whose ?? "At this gateway"), badge(it.tone, it.words)),
    facts({
      Client: it.clients?.join(", "),
      Project: it.projects.join(", "),
      Process: it.pid && joined(`pid ${it.pid}`, megabytes(it.memory_bytes)),
      Protocol: it.protocol,
      "Up for": it.state === "running" && it.uptime && roughly(it.uptime),
      Restarts: it.restarts || null,
      "Earlier, and over": it.past_problem,
    }),
    it.problem && problem(it.problem),
    !it.problem && it.output && h(".tail", {}, block(it.output)),
  );
}

const replica = (it) =>
  h(
    "article.card",
    { key: it.gateway, "aria-label": `Gateway ${it.gateway}` },
    it.host &&
      h(
        ".row",
        {},
        h("h2", {}, `Replica ${it.gateway} on ${it.host}`),
        h(
          "span.muted.end",
          {},
          it.config_version ? `configuration ${it.config_version}` : "its own file",
        ),
      ),
    it.config_error && problem(`It refuses a new configuration: ${it.config_error}`),
    h("ul.actors", {}, actor(it.actors)),
  );

function actor(it) {
  const words = it.culprit ? `${it.culprit}: ${it.words.toLowerCase()}` : it.words;
  const figures = joined(
    it.pid && `pid ${it.pid}`,
    it.uptime !== null && `up ${roughly(it.uptime)}`,
    it.restarts && count(it.restarts, "restart"),
  );
  return h(
    "li",
    { key: it.name },
    h(
      ".row",
      {},
      h(`span.dot.${it.tone}`),
      h("b", {}, it.name),
      it.serves && h("span.muted", {}, `for ${it.serves}`),
      it.state === "running" ? h("span.unseen", {}, words) : badge(it.tone, words),
      h("span.muted.end", {}, figures),
    ),
    it.error &&
      h(
        it.is_over ? "small.muted" : "small.wrong",
        {},
        it.is_over ? `Earlier, and over: ${it.error}` : it.error,
      ),
    it.children.length > 0 && h("ul", {}, it.children.map(actor)),
  );
}
