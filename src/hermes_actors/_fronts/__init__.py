"""The ways in for MCP clients."""
