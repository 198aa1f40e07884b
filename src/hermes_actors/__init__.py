"""A supervised MCP tool gateway on an actor runtime for Trio."""
