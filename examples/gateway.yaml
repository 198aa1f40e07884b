# What `make run` serves. To try it by hand, activate .venv and run:
#
#   hermes-actors list-tools --config examples/gateway.yaml
#   hermes-actors call text.count '{"text": "one two three"}' --config examples/gateway.yaml

mcp_servers:
  text:
    command: python
    args: [text_server.py]
    cwd: .                        # this file's folder

  # Real servers. The first two need Node, and the last needs uv.
  #
  # files:
  #   command: npx
  #   args: [-y, "@modelcontextprotocol/server-filesystem", ~/notes]
  #   tools: {include: ["read_*", "list_*"]}
  # memory:
  #   command: npx
  #   args: [-y, "@modelcontextprotocol/server-memory"]
  #   env: {MEMORY_FILE_PATH: "${HOME}/memory.jsonl"}
  # time:
  #   command: uvx
  #   args: [mcp-server-time]

gateway:
  default_timeout_ms: 30000
  agents:
    local: {anonymous: true}         # clients on this machine need no token
    counter: {allow: [text.count]}   # --agent counter sees this one tool
