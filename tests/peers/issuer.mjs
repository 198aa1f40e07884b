// oidc-provider as a company's identity provider. Its access tokens are JWTs with an address and groups.
// It prints its address as one line, and ends with its stdin. A login of `ada+eng+leads` has those groups.

import { once } from "node:events";
import { createServer } from "node:http";
import { createRequire } from "node:module";

import { Unforgetful } from "./unforgetful.mjs";

const require = createRequire(new URL("../../.peers/npm/", import.meta.url));
const { default: Provider } = await import(require.resolve("oidc-provider"));
console.warn = console.info = () => {};

const server = createServer();
await once(server.listen(0, "127.0.0.1"), "listening");
const issuer = `http://127.0.0.1:${server.address().port}`;

const provider = new Provider(issuer, {
  adapter: Unforgetful,
  extraTokenClaims(_, { accountId }) {
    const [name, ...groups] = accountId.split("+");
    return { email: `${name}@example.com`, groups };
  },
  scopes: ["openid", "offline_access", "mcp"],
  features: {
    devInteractions: { enabled: true },
    registration: { enabled: true },
    resourceIndicators: {
      enabled: true,
      useGrantedResource: () => true,
      getResourceServerInfo: (_, audience) => ({ scope: "mcp", audience, accessTokenFormat: "jwt" }),
    },
  },
});
server.on("request", provider.callback());
console.log(issuer);
process.stdin.on("end", () => process.exit()).resume();
