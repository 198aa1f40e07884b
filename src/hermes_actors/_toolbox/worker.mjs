// The process in which a Node plugin runs. It is an MCP server on stdio, and needs no package.
// Its one argument is JSON: the `entry`, its `name`, and `check` to load the plugin and end.

import { closeSync, constants, openSync, writeFileSync } from "node:fs";
import { Socket } from "node:net";
import { basename } from "node:path";
import { pathToFileURL } from "node:url";
import { format } from "node:util";

const orders = JSON.parse(process.argv[2]);

/** Neither the plugin's console.log nor a process that it starts may touch the protocol. */
function claimStdio() {
  const { O_RDONLY, O_WRONLY } = constants;
  let requests, answers;
  try {
    [requests, answers] = [openSync("/dev/fd/0", O_RDONLY), openSync("/dev/fd/1", O_WRONLY)];
    closeSync(openSync("/dev/fd/2", O_WRONLY));
  } catch {
    // A container's may be sockets, which cannot be opened again.
    const write = process.stdout.write.bind(process.stdout);
    process.stdout.write = process.stderr.write.bind(process.stderr);
    return [process.stdin, write];
  }
  // Node has no dup2, but a file that is opened takes the lowest free number.
  closeSync(0);
  openSync("/dev/null", O_RDONLY);
  closeSync(1);
  openSync("/dev/fd/2", O_WRONLY);
  return [new Socket({ fd: requests, writable: false }), (text) => writeFileSync(answers, text)];
}

/** Not `readline`, which also ends a line at U+2028, and JSON allows that in a string. */
async function* linesOf(stream) {
  let begun = "";
  for await (const chunk of stream.setEncoding("utf8")) {
    const lines = chunk.split("\n");
    lines[0] = begun + lines[0];
    begun = lines.pop();
    yield* lines;
  }
}

const [input, write] = claimStdio();
const send = (message) => write(`${JSON.stringify({ jsonrpc: "2.0", ...message })}\n`);

const isObject = (value) => typeof value === "object" && value !== null && !Array.isArray(value);
// Any object may have a method `run`, so that counts only beside a description.
const handlerOf = (tool) =>
  [tool?.handler, ...(tool?.description ? [tool.run, tool.execute] : [])].find(
    (each) => typeof each === "function",
  );
const summary = (error) =>
  error instanceof Error ? `${error.name}: ${error.message}` : format("%s", error?.message ?? error);
const plainly = (_, value) => {
  if (value instanceof Map) return Object.fromEntries(value);
  if (value instanceof Set) return [...value];
  return typeof value === "bigint" ? `${value}` : value;
};
const isMcpResult = (value) =>
  Array.isArray(value.content) &&
  value.content.every((block) => typeof block?.type === "string") &&
  Object.keys(value).every((key) => ["content", "isError", "structuredContent", "_meta"].includes(key));

/** The tools that a module exports: by default, in an array, or by name. */
function* toolsIn(module) {
  // CommonJS that was compiled from a module has its default export one level down.
  const whole = (module.default?.__esModule && module.default.default) || module.default;
  if (typeof whole === "function") return yield [orders.name, { ...whole, ...module, handler: whole }];
  if (handlerOf(whole)) yield [orders.name, whole];
  else if (handlerOf(module)) yield [orders.name, module];
  for (const group of [whole, module.tools, whole?.tools, module]) {
    for (const [key, value] of Object.entries(group ?? {})) if (handlerOf(value)) yield [key, value];
  }
}

function define(tool, name) {
  const { description, idempotent, retryable } = tool;
  return {
    name,
    description,
    outputSchema: tool.output_schema ?? tool.outputSchema,
    annotations: idempotent === undefined ? undefined : { idempotentHint: idempotent },
    _meta: {
      "hermes-actors/policy": { retryable, timeout_ms: tool.timeout_ms, exposure: tool.exposure },
      "hermes-actors/params": tool.params_schema ?? tool.inputSchema,
    },
  };
}

async function load() {
  const tools = new Map();
  for (const [key, tool] of toolsIn(await import(pathToFileURL(orders.entry).href))) {
    const name = tool.name ?? key;
    if ([...tools.values()].includes(tool)) continue;
    if (tools.has(name)) throw new Error(`two tools are named ${name}`);
    tools.set(name, tool);
  }
  if (tools.size) return tools;
  throw new Error("it exports no tool: {name, description, params_schema, handler}");
}

function resultOf(value) {
  if (value === undefined || value === null) return { content: [] };
  if (typeof value === "string") return { content: [{ type: "text", text: value }] };
  const text = JSON.stringify(value, plainly);
  const plain = JSON.parse(text);
  if (isMcpResult(value)) return plain;
  return { content: [{ type: "text", text }], structuredContent: isObject(plain) ? plain : undefined };
}

async function call({ id, params }) {
  const { progressToken, "hermes-actors/call": caller } = params._meta ?? {};
  const controller = new AbortController();
  const context = {
    requestId: caller?.request_id,
    agent: caller?.agent,
    signal: controller.signal,
    progress(progress, total, message) {
      if (progressToken === undefined) return;
      send({ method: "notifications/progress", params: { progressToken, progress, total, message } });
    },
    log(message, level = "info") {
      send({ method: "notifications/message", params: { level, data: `${message}` } });
    },
  };
  running.set(id, { controller, context });
  try {
    const tool = tools.get(params.name);
    return resultOf(await handlerOf(tool).call(tool, params.arguments ?? {}, context));
  } catch (error) {
    if (!controller.signal.aborted) console.error(`${params.name} failed in call ${context.requestId}:`, error);
    return { content: [{ type: "text", text: summary(error) }], isError: true };
  } finally {
    running.delete(id);
  }
}

const methods = {
  initialize: () => ({
    protocolVersion: "2025-11-25",
    capabilities: { tools: {} },
    serverInfo: { name: "toolbox", version: "1" },
  }),
  ping: () => ({}),
  "tools/list": () => ({ tools: [...tools].map(([name, tool]) => define(tool, name)) }),
  "tools/call": call,
  "notifications/cancelled": ({ params }) => running.get(params.requestId)?.controller.abort(),
  "hermes-actors/lingering": ({ params }) => ({
    lingers: [...running.values()].some(
      ({ context }) => context.signal.aborted && context.requestId === params.request_id,
    ),
  }),
};

const running = new Map();
const tools = await load().catch((error) => {
  console.error(error, `\n${basename(orders.entry)}: ${summary(error).split("\n")[0]}`);
  process.exit(1);
});
if (orders.check) process.exit(0);

// A promise that one call has forgotten is no reason to fail the others.
process.on("unhandledRejection", (error) => console.error("Unhandled rejection:", error));
async function serve(message) {
  const result = await methods[message.method]?.(message);
  if (message.id === undefined) return;
  send({ id: message.id, ...(result ? { result } : { error: { code: -32601, message: "No such method" } }) });
}

for await (const line of linesOf(input)) serve(JSON.parse(line));
process.exit(0);
