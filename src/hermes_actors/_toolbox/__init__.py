"""Python functions as an MCP server: in the gateway, in a worker, or in an agent that attaches.

A worker may run in a container that has nothing but Python, so this package needs no compiled one.
"""
