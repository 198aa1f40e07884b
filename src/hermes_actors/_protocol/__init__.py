"""JSON-RPC and MCP's two eras, with no I/O."""
