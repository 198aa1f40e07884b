// oidc-provider with rotating refresh tokens, and a small MCP server that takes its tokens.
// It prints their addresses as one line of JSON, and ends with its stdin.
// A call with the argument `as` is noted in `seen.impostors` unless its token and X-Desk are that user's.
// POST /control on the MCP server merges the body into `rules`, and returns `seen`.
//
// Some rules make them behave as the large providers and their servers do:
//   listed, metadata   the issuer that the MCP server names, and changes to the provider's metadata
//   root_metadata      changes to that at the provider's root, where a tenant is `listed`
//   device             changes to the answer that has a device code
//   refuses            by parameter, the error and description that a request with it gets
//   is_open            only calls need a token; with "wholly", nothing does
//   challenge          the `WWW-Authenticate` header of a 401
//   is_crowded         at its start: it must keep the logins of hundreds
//   scope_status       the status of a call that lacks a scope

import { once } from "node:events";
import { appendFileSync } from "node:fs";
import { createServer } from "node:http";
import { createRequire } from "node:module";
import { json } from "node:stream/consumers";

const require = createRequire(new URL("../../.peers/npm/", import.meta.url));
const { default: Provider } = await import(require.resolve("oidc-provider"));
const { Unforgetful } = await import("./unforgetful.mjs");
console.warn = console.info = () => {};

const DEVICE = "urn:ietf:params:oauth:grant-type:device_code";
const rules = { lifetime: 3600, ...JSON.parse(process.argv[2] ?? "{}") };
const seen = { grants: [], refusals: [], clients: [], secrets: [], requests: [], held: 0, runs: 0 };
Object.assign(seen, { forms: [], documents: 0, impostors: [] });
const accessTokens = [];
const grantIds = new Set();
const held = [];
const streams = new Map();

async function listen(server, port = 0) {
  await once(server.listen(port, "127.0.0.1"), "listening");
  return `http://127.0.0.1:${server.address().port}`;
}

const authority = createServer();
const issuer = await listen(authority);
const resourceServer = createServer((request, response) =>
  serve(request, response).catch(() => response.destroy()),
);
const origin = await listen(resourceServer);

const provider = new Provider(issuer, {
  adapter: rules.is_crowded ? Unforgetful : undefined,
  clients: [
    {
      client_id: "machine",
      client_secret: "machine-secret-123",
      grant_types: ["client_credentials"],
      redirect_uris: [],
      response_types: [],
    },
    {
      client_id: "desk",
      client_secret: "desk-secret-456",
      application_type: "native",
      grant_types: ["authorization_code", "refresh_token", DEVICE],
      redirect_uris: ["http://127.0.0.1/callback"],
    },
  ],
  scopes: ["openid", "offline_access", "notes:read", "notes:write"],
  clockTolerance: 0,
  rotateRefreshToken: true,
  ttl: { AccessToken: () => rules.lifetime, ClientCredentials: () => rules.lifetime },
  features: {
    clientCredentials: { enabled: true },
    deviceFlow: { enabled: true },
    devInteractions: { enabled: true },
    registration: { enabled: true },
    revocation: { enabled: true },
    resourceIndicators: {
      enabled: true,
      getResourceServerInfo: () => ({ scope: "notes:read notes:write" }),
    },
  },
});

provider.use(async (context, next) => {
  // Metadata is served under any tenant's path too.
  if (context.path.includes("/.well-known/")) {
    const isTenants = context.path.includes("/tenant");
    context.path = "/.well-known/openid-configuration";
    await next();
    return void Object.assign(context.body, isTenants || !rules.listed ? rules.metadata : rules.root_metadata);
  }
  const refused = Object.keys(rules.refuses ?? {}).find((name) => name in context.query);
  if (context.path === "/auth" && refused) {
    const [error, description] = rules.refuses[refused];
    const answer = { error, error_description: description, state: context.query.state, iss: issuer };
    return context.redirect(`${context.query.redirect_uri}?${new URLSearchParams(answer)}`);
  }
  await next();
  if (["/token", "/device/auth"].includes(context.path)) seen.forms.push(context.oidc?.body);
  if (context.path === "/device/auth" && context.body.device_code) {
    seen.secrets.push(context.body.device_code);
    Object.assign(context.body, { interval: 1 }, rules.device);
  }
  if (context.path === "/reg") seen.clients.push(context.body);
  if (context.path !== "/token") return;
  const { grant_type: type, code, code_verifier: verifier } = context.oidc?.params ?? {};
  const { access_token: access, refresh_token: refresh, error } = context.body;
  seen.secrets.push(...[access, refresh, code, verifier].filter(Boolean));
  if (error) return void seen.refusals.push(error);
  seen.grants.push(type);
  accessTokens.push(access);
  grantIds.add(context.oidc.entities.Grant?.jti);
  if (rules.hold) {
    seen.held += 1;
    await new Promise((release) => held.push(release));
  }
  if (rules.form) {
    context.body = new URLSearchParams(context.body).toString();
    context.type = "application/x-www-form-urlencoded";
  }
});
authority.on("request", provider.callback());

async function control({ down, revoke, forget_clients: forgetClients, ...changes }) {
  Object.assign(rules, changes);
  if (!rules.hold) held.splice(0).forEach((release) => release());
  if (down === true) authority.close().closeAllConnections();
  if (down === false) await listen(authority, new URL(issuer).port);
  if (revoke) for (const token of accessTokens) await provider.AccessToken.adapter.destroy(token);
  if (revoke === "all") for (const id of grantIds) await provider.Grant.adapter.destroy(id);
  for (const { client_id: id } of forgetClients ? seen.clients : []) {
    await provider.Client.adapter.destroy(id);
  }
  return seen;
}

function resultOf({ method, params }, token) {
  const tool = (name) => ({ name, inputSchema: { type: "object" } });
  if (method === "tools/list") return { tools: ["read", "write", "leak"].map(tool) };
  if (method === "tools/call") {
    seen.runs += 1;
    const { path, line } = params.arguments ?? {};
    if (line) appendFileSync(path, `${line}\n`);
    if (line) return { content: [{ type: "text", text: line }] };
    const text = params.name === "leak" ? `bad ${token.jti}` : (token.accountId ?? token.clientId);
    return { content: [{ type: "text", text }], isError: params.name === "leak" };
  }
  const serverInfo = { name: "notes", version: "1" };
  const greeting = { protocolVersion: "2025-11-25", capabilities: { tools: {} }, serverInfo };
  return method === "initialize" ? greeting : {};
}

async function serve(request, response) {
  const reply = (status, body, headers) =>
    response
      .writeHead(status, { "content-type": "application/json", ...headers })
      .end(body && JSON.stringify(body));
  const { pathname: path, searchParams: query } = new URL(request.url, origin);
  const known = "/.well-known/oauth-protected-resource";
  if (path === "/control") return reply(200, await control(await json(request)));
  if (path.startsWith("/.well-known/")) {
    seen.documents += 1;
    if (!path.startsWith(known) || rules.has_no_metadata) return reply(404);
    const resource = rules.resource ?? origin + path.slice(known.length);
    const servers = [rules.listed ?? issuer];
    return reply(200, { resource, authorization_servers: servers, scopes_supported: ["notes:read"] });
  }

  const bearer = request.headers.authorization?.replace("Bearer ", "");
  seen.requests = [...seen.requests.slice(-200), { path, bearer }];
  if (path === "/moved") return reply(307, undefined, { location: rules.moved_to });
  const refuse = (status, details = "") =>
    reply(status, undefined, {
      "www-authenticate": rules.challenge ?? `Bearer resource_metadata="${origin}${known}${path}"${details}`,
    });
  const nobody = rules.is_open && !bearer ? { accountId: "nobody", scopes: new Set() } : undefined;
  const token =
    (await provider.AccessToken.find(bearer)) ?? (await provider.ClientCredentials.find(bearer)) ?? nobody;
  if (!token || rules.reject_all) return refuse(401);
  if (request.method === "GET" && path === "/sse") {
    streams.set(String(streams.size), response);
    response.writeHead(200, { "content-type": "text/event-stream" });
    return response.write(`event: endpoint\ndata: /messages?stream=${streams.size - 1}\n\n`);
  }
  if (request.method !== "POST") return reply(405);
  const message = await json(request);
  if (message.id === undefined) return reply(202);
  if (token === nobody && rules.is_open !== "wholly" && message.method === "tools/call") {
    return refuse(401, message.params.name === "write" ? ', scope="notes:write"' : "");
  }
  if (message.params?.name === "write" && !token.scopes.has("notes:write")) {
    if (rules.scope_status === 401) return refuse(401, ', scope="notes:write"');
    return refuse(403, ', error="insufficient_scope", scope="notes:write"');
  }
  const meant = message.params?.arguments?.as;
  if (meant && [token.accountId, request.headers["x-desk"]].some((it) => it !== meant)) {
    seen.impostors.push([meant, token.accountId, request.headers["x-desk"]]);
  }
  await new Promise((done) => setTimeout(done, message.params?.arguments?.ms ?? 0));
  const answer = { jsonrpc: "2.0", id: message.id, result: resultOf(message, token) };
  if (path !== "/messages") return reply(200, answer);
  streams.get(query.get("stream")).write(`data: ${JSON.stringify(answer)}\n\n`);
  reply(202);
}

console.log(JSON.stringify({ issuer, origin }));
process.stdin.on("end", () => process.exit()).resume();
