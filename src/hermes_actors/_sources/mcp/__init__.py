"""MCP servers as supervised sources."""
