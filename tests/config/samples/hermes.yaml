model:
  default: some-model
agent:
  max_turns: 60
mcp_servers:
  files:
    command: npx
    args: ["-y", "@modelcontextprotocol/server-filesystem", "/srv/notes"]
    env:
      PORT: "8080"
      API_TOKEN: "${TOKEN}"
    enabled: true
    timeout: 120
    tools:
      exclude: [write_file]
  docs:
    url: https://docs.example.com/mcp
    headers:
      Authorization: Bearer ${TOKEN}
  old:
    command: old-server
    enabled: false
