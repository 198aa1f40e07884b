// Drives an official TypeScript MCP client through a list of steps.
//
//   node client.mjs v1|v2 [--header "Name: value"]... (URL | COMMAND [ARG]...) < steps.json
//
// v1 speaks the legacy era; v2 negotiates. A step is {"method": ..., "params": ...}, where the
// method is one of the client's (listTools, callTool, readResource, listen, ...) or one of
//
//   waitForNotification   params: a notification's method; waits until one has come
//   waitForTools          params: tool names; lists until all are there
//
// Prints {protocolVersion, serverInfo, capabilities, steps, notifications, requests}. Each entry
// of `steps` has a `result` or an `error`, and the `progress` that was reported. A step that
// fails does not stop the rest; a connection that cannot be made exits with status 1.

import { createRequire } from "node:module";
import { json } from "node:stream/consumers";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(new URL("../../.peers/npm/", import.meta.url));

const WAIT_MS = 60_000;
const IDENTITY = { name: "test-driver", version: "1.0.0" };
const CAPABILITIES = { sampling: {}, elicitation: {} };
const CANNED_REPLIES = {
  "sampling/createMessage": {
    role: "assistant",
    content: { type: "text", text: "canned reply" },
    model: "canned",
    stopReason: "endTurn",
  },
  "elicitation/create": { action: "accept", content: { answer: "canned reply" } },
};

const SDKS = {
  v1() {
    const load = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
    const { CreateMessageRequestSchema, ElicitRequestSchema } = load("types");
    const client = new (load("client/index").Client)(IDENTITY, { capabilities: CAPABILITIES });
    const schemas = {
      "sampling/createMessage": CreateMessageRequestSchema,
      "elicitation/create": ElicitRequestSchema,
    };
    return {
      client,
      Stdio: load("client/stdio").StdioClientTransport,
      Http: load("client/streamableHttp").StreamableHTTPClientTransport,
      handle: (method, handler) => client.setRequestHandler(schemas[method], handler),
      callTool: (params, options) => client.callTool(params, undefined, options),
    };
  },
  v2() {
    const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
    const client = new Client(IDENTITY, {
      capabilities: CAPABILITIES,
      versionNegotiation: { mode: "auto" },
    });
    return {
      client,
      Stdio: require("@modelcontextprotocol/client/stdio").StdioClientTransport,
      Http: StreamableHTTPClientTransport,
      handle: (method, handler) => client.setRequestHandler(method, handler),
      callTool: (params, options) => client.callTool(params, options),
    };
  },
};

function parseArguments([version, ...target]) {
  const headers = {};
  while (target[0] === "--header") {
    const [name, ...value] = (target.splice(0, 2)[1] ?? "").split(":");
    headers[name] = value.join(":").trim();
  }
  if (!Object.hasOwn(SDKS, version) || target.length === 0) {
    console.error('usage: client.mjs v1|v2 [--header "Name: value"]... (URL | COMMAND [ARG]...)');
    process.exit(2);
  }
  return { version, headers, target };
}

function makeTransport(sdk, [command, ...args], headers) {
  return /^https?:\/\//.test(command)
    ? new sdk.Http(new URL(command), { requestInit: { headers } })
    : new sdk.Stdio({ command, args, env: process.env, stderr: "inherit" });
}

async function waitFor(what, find) {
  for (const deadline = Date.now() + WAIT_MS; Date.now() < deadline; await sleep(20)) {
    const found = await find();
    if (found) return found;
  }
  throw new Error(`waited ${WAIT_MS} ms in vain for ${what}`);
}

async function perform(sdk, { method, params }, report, progress) {
  switch (method) {
    case "callTool":
      return sdk.callTool(params, { onprogress: (update) => progress.push(update) });
    case "listen":
      return (await sdk.client.listen(params)).honoredFilter;
    case "waitForNotification":
      return waitFor(params, () => report.notifications.find((seen) => seen.method === params));
    case "waitForTools":
      return waitFor(params, async () => {
        const listing = await sdk.client.listTools(undefined, { cacheMode: "refresh" });
        return params.every((name) => listing.tools.some((tool) => tool.name === name)) && listing;
      });
    default:
      if (typeof sdk.client[method] !== "function") throw new Error(`no such step: ${method}`);
      return sdk.client[method](params);
  }
}

async function runStep(sdk, step, report) {
  const progress = [];
  try {
    return { result: (await perform(sdk, step, report, progress)) ?? null, progress };
  } catch ({ code, message, data }) {
    return { error: { code, message, data }, progress };
  }
}

const { version, headers, target } = parseArguments(process.argv.slice(2));
const steps = await json(process.stdin);
const sdk = SDKS[version]();
const { client } = sdk;
const report = { steps: [], notifications: [], requests: [] };

client.fallbackNotificationHandler = async ({ method, params }) => {
  report.notifications.push({ method, params });
};
for (const [method, reply] of Object.entries(CANNED_REPLIES)) {
  sdk.handle(method, async ({ params }) => {
    report.requests.push({ method, params });
    return reply;
  });
}

const transport = makeTransport(sdk, target, headers);
// v1 tells the agreed version to the transport alone.
const setProtocolVersion = transport.setProtocolVersion?.bind(transport);
transport.setProtocolVersion = (agreed) => {
  report.protocolVersion = agreed;
  setProtocolVersion?.(agreed);
};

try {
  await client.connect(transport);
  report.protocolVersion ??= client.getNegotiatedProtocolVersion();
  report.serverInfo = client.getServerVersion();
  report.capabilities = client.getServerCapabilities();
  for (const step of steps) report.steps.push(await runStep(sdk, step, report));
  console.log(JSON.stringify(report));
} finally {
  await client.close();
}
