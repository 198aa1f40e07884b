"""The fronts on the network: one listener, with `/mcp`, `/ws` and `/attach` behind it."""
