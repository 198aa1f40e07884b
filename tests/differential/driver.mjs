// The test's hands inside the namespace. Each line of stdin is [command, arguments], and is
// answered with one line. A command that fails ends the process.

import { spawn } from "node:child_process";
import { once } from "node:events";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { pathToFileURL } from "node:url";

import { CANNED_REPLIES, openSession, waitFor } from "../peers/session.mjs";

const CAPABILITIES = {
  sampling: {},
  elicitation: { form: {}, url: {} },
  roots: { listChanged: true },
  extensions: { "io.modelcontextprotocol/ui": { mimeTypes: ["text/html;profile=mcp-app"] } },
};
const ANSWERS = { string: "canned reply", boolean: true, integer: 1, number: 1 };

function fillIn({ requestedSchema: form }) {
  if (!form) return { action: "accept" };
  const answer = ({ type, oneOf }) => oneOf?.[0].const ?? ANSWERS[type];
  const fields = (form.required ?? []).map((name) => [name, answer(form.properties[name])]);
  return { action: "accept", content: Object.fromEntries(fields) };
}

async function isListening(port) {
  const socket = connect(port, "127.0.0.1");
  const isOpen = await once(socket, "connect").catch(() => false);
  socket.destroy();
  return isOpen;
}

let session;
const COMMANDS = {
  // The server lives as long as the namespace.
  async serve({ command: [program, ...args], port }) {
    spawn(program, args, { stdio: ["ignore", 2, 2], env: { ...process.env, PORT: port } });
    await waitFor(`port ${port}`, () => isListening(port));
  },
  async open({ sdk, target, cwd, env }) {
    const replies = {
      ...CANNED_REPLIES,
      "elicitation/create": fillIn,
      "roots/list": () => ({ roots: [{ uri: pathToFileURL(cwd).href, name: "scratch" }] }),
    };
    const options = { capabilities: CAPABILITIES, hasTasks: true, replies, cwd, env };
    session = await openSession(sdk, target, options);
    return session.report;
  },
  run: (step) => session.run(step),
  async close() {
    await session.client.close();
    return session.report;
  },
  // These two are loaded when they are needed, since Playwright takes a while.
  showApp: async (options) => (await import("./app_host.mjs")).showApp(session.client, options),
  readApp: async (options) => (await import("./app_host.mjs")).readApp(options),
};

// The clients log to the console, and stdout is taken.
globalThis.console = new console.Console(process.stderr);
for await (const line of createInterface({ input: process.stdin })) {
  const [command, options] = JSON.parse(line);
  process.stdout.write(`${JSON.stringify((await COMMANDS[command](options)) ?? null)}\n`);
}
process.exit();
