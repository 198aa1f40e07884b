# A sound configuration with every kind of entry, for mutations to start from. Nothing in it is run.
auxiliary:
  mcp: {base_url: "http://models.invalid/v1", model: small, api_key: "${TOKEN}"}
mcp_servers:
  local:
    command: server --flag
    args: [--token, "${TOKEN}"]
    env: [A=1, TOKEN]
    envFile: more.env
    cwd: .
    lifecycle: {idle_timeout_seconds: 60}
    tools: {include: ["read_*"], prompts: false}
    sampling: {max_rpm: 5, allowed_models: [small]}
    elicitation: false
    roots: [., {uri: "file:///notes", name: notes}]
    retry: {max_retries: 1}
    isolation: {type: sandbox, read: [key.pem], memory_mb: 64}
  boxed: {command: [sh, -c, "exec server"], image: "python:3", startup_timeout_ms: 500}
  remote:
    url: https://remote.invalid/mcp
    headers: ["X-Key: ${TOKEN}"]
    identity_header: {name: X-Who, value: me}
    ssl_verify: key.pem
    client_cert: [key.pem, key.pem, "${TOKEN}"]
  guarded:
    url: https://guarded.invalid/mcp
    auth: oauth
    oauth:
      client_id: me
      client_secret: ${TOKEN}
      issuer: https://issuer.invalid
      resource: https://guarded.invalid
      scope: [read, write]
      redirect_uri: http://localhost:8000/callback
gateway:
  port: 8902
  tls: {cert: key.pem}
  allowed_hosts: [gateway.invalid]
  limits: {max_tasks: 4}
  search: {model: some/model, file: model.onnx}
  journal: {max_age_days: 1}
  store: postgresql://me:${TOKEN}@store.invalid/db
  resources: {db: "plugin.py:open_db"}
  middleware: ["plugin.py:guard"]
  policies:
    - {match: ["local.*"], timeout_ms: 100, breaker: {failures: 2}, approval: required, repeats: allow}
    - match: local.write
      agents: [ann, engineer]
      arguments: {path: {under: /data, not: {matches: ".*\\.env"}}, to: {domain: example.com, optional: true}}
      otherwise: approval
      rate: [20/hour, 5/15min]
  public_url: https://gateway.invalid
  auth: {issuer: "https://issuer.invalid", name_claim: email, groups_claim: groups, scopes: [openid], client_id: me}
  roles:
    engineer: {groups: [eng], allow: [local], rate: 600/min, can_approve: ["local.*"], env: {KEY: "${TOKEN}"}}
  notify:
    - {url: "https://alerts.invalid/${TOKEN}", events: [approval], secret: whsec_c2VjcmV0, format: text}
    - {command: alert --now}
  projects:
    shop: {mcp_servers: {db: {command: db, env: {KEY: "${agent:KEY}"}, inherit_env: [PATH], connection: per_agent}}}
  agents:
    ann: {token: "the-long-token-of-${TOKEN}", allow: ["local.*"], discovery: search, max_result_tokens: 500, scripts: true}
  tools:
    - name: plugin
      type: local
      entry: plugin.py
      isolation: process
      env: {A: "1"}
      resources: [db]
      params_schema: {a: {type: string, required: true}, b: integer}
    - name: weather
      type: remote
      endpoint: https://api.invalid/{city}
      idempotency_header: Idempotency-Key
      method: POST
      query: [days]
      params_schema: {type: object, properties: {city: {type: string}}, required: [city]}
      output_schema: {sky: {enum: [clear]}}
      auth: {type: api-key, header: X-Key, env: TOKEN}
    - name: shop
      type: openapi
      spec: spec.json
      base_url: https://shop.invalid
      auth: {login: {username: me, password: "${TOKEN}"}}
      exclude: ["tag:admin"]
    - {name: chats, type: bridge, home: ., platforms: [telegram], media_folders: [.]}
    - {name: hermes, type: hermes, command: ./hermes, python: python3, tools: {include: [web_search], override: {web_search: {name: find, annotations: {readOnlyHint: true}, arguments: {a: [1, {b: "${TOKEN}"}]}}}}}
