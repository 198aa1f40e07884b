"""JSON-RPC and MCP as bytes and plain dicts. Nothing here knows what a tool is."""
