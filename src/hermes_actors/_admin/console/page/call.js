// One call: who made it, what became of it, and a way to make it again.

import { address } from "./address.js";
import { argumentList } from "./arguments.js";
import { h } from "./dom.js";
import { Form } from "./form.js";
import { badge, block, code, facts, link, problem } from "./parts.js";
import { trial } from "./trial.js";
import { count, lasted, moment, number, spaced } from "./words.js";

const WAITS = ["queued", "held", "backoff"];
const TONES = {
  running: "accent",
  held: "wary",
  input_required: "wary",
  repeated: "wary",
  cancelled: "quiet",
};

export function outcomeBadge({ outcome, has_failed: hasFailed, count: times }) {
  const tone = TONES[outcome] ?? (hasFailed ? "bad" : "good");
  return badge(tone, spaced(outcome) + (times > 1 ? ` × ${number(times)}` : ""));
}

export function callView(call) {
  const { request_id: id, agent, script, result } = call;
  const session = { view: "calls", session: call.session_id, agent, call: id };
  const failure = call.has_failed && (call.result_text ?? call.error);
  return h(
    "section.card",
    { key: id, "aria-label": "The call" },
    h(
      ".row",
      {},
      h("h2", {}, call.tool || call.method),
      outcomeBadge(call),
      call.is_write && badge("quiet", "write"),
    ),
    failure && problem(failure),
    call.doubt && h("p", {}, h("b", {}, call.doubt)),
    h(
      ".buttons",
      {},
      call.outcome === "held" && link({ view: "approvals" }, "Decide on it"),
      !address().session && link(session, "Replay its session"),
      script && !address().script && link({ view: "calls", script, call: id }, "Replay its script"),
      call.tool === "run_script" && link({ view: "calls", script: id }, "Replay its calls"),
    ),
    facts({
      Began: moment(call.started_at),
      Agent: agent,
      Client: call.client !== agent && call.client,
      Project: call.project,
      Request: code(id),
      Session: code(call.session_id),
      Gateway: code(call.gateway),
      Tokens: call.tokens > 0 && `about ${number(call.tokens)}`,
    }),
    h("h3.label", {}, "Timeline"),
    timeline(call),
    h("h3.label", {}, call.arguments_cut ? "Arguments, cut short" : "Arguments"),
    call.arguments === null
      ? h("p.muted", {}, "They were not recorded.")
      : argumentList(call.arguments),
    result !== null && !failure && [h("h3.label", {}, "Result"), block(call.result_text)],
    result !== null &&
      h("details", {}, h("summary", {}, `The result as JSON${size(call)}`), block(result)),
    !["running", "held"].includes(call.outcome) && again(call),
  );
}

const size = ({ result_bytes: bytes }) => (bytes === null ? "" : `, of ${count(bytes, "byte")}`);

function timeline({ story, seconds, outcome }) {
  const whole = Math.max(seconds * 1000, story.at(-1).at_ms) || 1;
  const times = story.map((it) =>
    it.kind === "end" && ["running", "held"].includes(outcome) ? whole : it.at_ms,
  );
  const line = ({ kind, text }, index) => {
    const length = (times[index + 1] ?? whole) - times[index];
    const style = {
      marginLeft: `${(98 * times[index]) / whole}%`,
      width: `${(98 * length) / whole}%`,
    };
    const tone = WAITS.includes(kind) ? "wary" : kind === "failed" ? "bad" : "accent";
    return h(
      "li",
      {},
      h("span.muted", {}, lasted(times[index] / 1000)),
      h("span", {}, text.split("\n")[0]),
      h("span.track", {}, h(`span.bar.${tone}`, { style })),
    );
  };
  return h("ol.timeline", {}, story.map(line));
}

function again({ request_id: id, tool, project, arguments: json, gap }) {
  if (gap) return h("p.muted.again", {}, `It cannot be run again from here: ${gap}.`);
  return h(
    "details",
    {},
    h("summary", {}, "Run it again"),
    h("p", {}, `This is a new call, with your own rights${project ? `, in ${project}` : ""}.`),
    trial(id, "Yes, run it", { name: tool, project: project ?? "" }, () => new Form({}, json)),
  );
}
