// The official TypeScript client, given an address and nothing else. It finds out the rest by OAuth.
//
// Each line in either direction is JSON. It prints {open: URL} for its user's browser, and reads the
// address at which that ended. Then it takes {method, params}, and prints {result} or {error}.

import { createRequire } from "node:module";
import { createInterface } from "node:readline";

const require = createRequire(new URL("../../.peers/npm/", import.meta.url));
const { Client, StreamableHTTPClientTransport, UnauthorizedError } = require("@modelcontextprotocol/client");

const lines = createInterface({ input: process.stdin })[Symbol.asyncIterator]();
const hear = async () => JSON.parse((await lines.next()).value ?? process.exit());
const say = (value) => console.log(JSON.stringify(value));

const kept = {};
const redirectUrl = "http://127.0.0.1:1/callback";
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  redirectToAuthorization: (url) => say({ open: url }),
};
for (const name of ["ClientInformation", "Tokens", "CodeVerifier", "DiscoveryState"]) {
  authProvider[name[0].toLowerCase() + name.slice(1)] = () => kept[name];
  authProvider[`save${name}`] = (value) => void (kept[name] = value);
}

async function connect() {
  const transport = new StreamableHTTPClientTransport(new URL(process.argv[2]), { authProvider });
  const client = new Client({ name: "person", version: "1" }, { versionNegotiation: { mode: "auto" } });
  try {
    await client.connect(transport);
    return client;
  } catch (error) {
    if (kept.Tokens || !(error instanceof UnauthorizedError)) throw error;
    await transport.finishAuth(new URL(await hear()).searchParams);
    return connect();
  }
}

const client = await connect();
while (true) {
  const { method, params } = await hear();
  say(await client[method](params).then((result) => ({ result }), (error) => ({ error: `${error}` })));
}
