// The tools of the Node plugin, after the faulty server's.

import { appendFileSync } from "node:fs";
import { setTimeout as sleep } from "node:timers/promises";

const read = ({ line, seconds }, { signal }) => sleep(seconds * 1000, line, { signal });

function write(given, ctx) {
  appendFileSync(given.path, `${given.line}\n`);
  return read(given, ctx);
}

export default [
  { name: "write", handler: write },
  { name: "read", handler: read, idempotent: true },
  { name: "echo", handler: ({ text }) => text, idempotent: true },
];
