// Drives an official TypeScript MCP client through a list of steps, which session.mjs describes.
//
//   node client.mjs v1|v2 [--header "Name: value"]... (URL | COMMAND [ARG]...) < steps.json
//
// Prints {protocolVersion, serverInfo, capabilities, instructions, steps, notifications, requests}.
// Each entry of `steps` has a `result` or an `error`, and the `progress` that was reported. A step
// that fails does not stop the rest; a connection that cannot be made exits with status 1.

import { json } from "node:stream/consumers";

import { openSession, SDKS } from "./session.mjs";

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

const { version, headers, target } = parseArguments(process.argv.slice(2));
const script = await json(process.stdin);
const { client, report, run } = await openSession(version, target, { headers });
try {
  const steps = [];
  for (const step of script) steps.push(await run(step));
  console.log(JSON.stringify({ ...report, steps }));
} finally {
  await client.close();
}
