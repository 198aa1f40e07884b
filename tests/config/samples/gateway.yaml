gateway:
  port: 8902
  naming: dotted
  default_timeout_ms: 30000
  mcp_servers:
    - name: files
      transport: stdio
      command: npx
      args:
        - -y
        - "@modelcontextprotocol/server-filesystem"
        - /srv/notes
      env:
        PORT: 8080
        API_TOKEN: ${env:TOKEN}
    - name: docs
      transport: http
      url: https://docs.example.com/mcp
      headers:
        Authorization: Bearer ${TOKEN}
  agents:
    analyst:
      token: ${TOKEN}-of-analyst
      allow: ["files.*"]
      deny: ["*.write_*"]
