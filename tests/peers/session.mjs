// One session of an official TypeScript MCP client: v1 speaks the legacy era, and v2 negotiates.
//
// A step is {"method": ..., "params": ...}, where the method is one of the client's (listTools,
// callTool, readResource, listen, ...) or one of
//
//   waitForNotification   params: a notification's method; waits until one has come
//   waitForTools          params: tool names; lists until all are there
//   callAsTask            params: as for callTool; follows the task, and gives its last state and its result

import { createRequire } from "node:module";
import { setTimeout as sleep } from "node:timers/promises";

const require = createRequire(new URL("../../.peers/npm/", import.meta.url));

const WAIT_MS = 60_000;
const IDENTITY = { name: "test-driver", version: "1.0.0" };
export const CANNED_REPLIES = {
  "sampling/createMessage": () => ({
    role: "assistant",
    content: { type: "text", text: "canned reply" },
    model: "canned",
    stopReason: "endTurn",
  }),
  "elicitation/create": () => ({ action: "accept", content: { answer: "canned reply" } }),
};

export const SDKS = {
  v1(capabilities, hasTasks) {
    const load = (path) => require(`@modelcontextprotocol/sdk/${path}.js`);
    const types = load("types");
    const client = new (load("client/index").Client)(IDENTITY, {
      capabilities: hasTasks ? { ...capabilities, tasks: { list: {}, cancel: {} } } : capabilities,
    });
    const schemas = {
      "sampling/createMessage": types.CreateMessageRequestSchema,
      "elicitation/create": types.ElicitRequestSchema,
      "roots/list": types.ListRootsRequestSchema,
    };
    return {
      client,
      Stdio: load("client/stdio").StdioClientTransport,
      Http: load("client/streamableHttp").StreamableHTTPClientTransport,
      handle: (method, handler) => client.setRequestHandler(schemas[method], handler),
      callTool: (params, options) => client.callTool(params, undefined, options),
      async callAsTask(params) {
        let taskId;
        const { tasks } = client.experimental;
        for await (const event of tasks.callToolStream(params, undefined, { task: {} })) {
          if (event.type === "error") throw event.error;
          if (event.type === "taskCreated") ({ taskId } = event.task);
          if (event.type === "result") {
            return { task: await tasks.getTask(taskId), result: event.result };
          }
        }
      },
    };
  },
  v2(capabilities, hasTasks) {
    const { Client, StreamableHTTPClientTransport } = require("@modelcontextprotocol/client");
    const { TasksClientExtension } = require("@modelcontextprotocol/client/ext/tasks");
    const tasks = new TasksClientExtension();
    const client = new Client(IDENTITY, {
      capabilities,
      extensions: hasTasks ? [tasks] : [],
      versionNegotiation: { mode: "auto" },
    });
    return {
      client,
      Stdio: require("@modelcontextprotocol/client/stdio").StdioClientTransport,
      Http: StreamableHTTPClientTransport,
      handle: (method, handler) => client.setRequestHandler(method, handler),
      callTool: (params, options) => client.callTool(params, options),
      async callAsTask(params) {
        const started = await tasks.callTool(params);
        if (started.kind === "result") return { result: started.result };
        const { result, ...task } = await tasks.waitFor(started.task.taskId, { pollIntervalMs: 50 });
        return { task, result };
      },
    };
  },
};

export async function waitFor(what, find) {
  for (const deadline = Date.now() + WAIT_MS; Date.now() < deadline; await sleep(20)) {
    const found = await find();
    if (found) return found;
  }
  throw new Error(`waited ${WAIT_MS} ms in vain for ${what}`);
}

// The target is [URL] or [COMMAND, ...ARGS]. `replies` answers the server's requests, by method.
export async function openSession(version, [command, ...args], options = {}) {
  const { capabilities = { sampling: {}, elicitation: {} }, replies = CANNED_REPLIES } = options;
  const { hasTasks = false, headers, cwd, env } = options;
  const sdk = SDKS[version](capabilities, hasTasks);
  const { client } = sdk;
  const report = { notifications: [], requests: [] };
  let progress = [];

  for (const [method, reply] of Object.entries(replies)) {
    sdk.handle(method, async ({ params }) => {
      report.requests.push({ method, params });
      return reply(params);
    });
  }

  const transport = /^https?:\/\//.test(command)
    ? new sdk.Http(new URL(command), { requestInit: { headers } })
    : new sdk.Stdio({ command, args, cwd, env: { ...process.env, ...env }, stderr: "inherit" });
  // The clients drop progress that comes in one read with its result, so it is taken from here.
  transport.onmessage = ({ id, method, params }) => {
    if (method === "notifications/progress") {
      const { progressToken, ...update } = params;
      progress.push(update);
    } else if (method && id === undefined) {
      report.notifications.push({ method, params });
    }
  };
  // v1 tells the agreed version to the transport alone.
  const setProtocolVersion = transport.setProtocolVersion?.bind(transport);
  transport.setProtocolVersion = (agreed) => {
    report.protocolVersion = agreed;
    setProtocolVersion?.(agreed);
  };

  async function perform({ method, params }) {
    switch (method) {
      case "callTool":
        return sdk.callTool(params, { onprogress() {} });
      case "callAsTask":
        return sdk.callAsTask(params);
      case "listen":
        return (await client.listen(params)).honoredFilter;
      case "waitForNotification":
        return waitFor(params, () => report.notifications.find((seen) => seen.method === params));
      case "waitForTools":
        return waitFor(params, async () => {
          const listing = await client.listTools(undefined, { cacheMode: "refresh" });
          return params.every((name) => listing.tools.some((it) => it.name === name)) && listing;
        });
      default:
        if (typeof client[method] !== "function") throw new Error(`no such step: ${method}`);
        return client[method](params);
    }
  }

  // Gives a `result` or an `error`, and the `progress` that was reported.
  async function run(step) {
    progress = [];
    try {
      return { result: (await perform(step)) ?? null, progress };
    } catch ({ code, message, data }) {
      return { error: { code, message, data }, progress };
    }
  }

  try {
    await client.connect(transport);
  } catch (error) {
    await client.close();
    throw error;
  }
  report.protocolVersion ??= client.getNegotiatedProtocolVersion();
  report.serverInfo = client.getServerVersion();
  report.capabilities = client.getServerCapabilities();
  report.instructions = client.getInstructions();
  return { client, report, run };
}
