"""MCP servers as sources.

source       the `Source`: finds the instance for a caller
lifecycle    the states of an instance, and the table of its transitions
instance     what outlives an instance's restarts, and how a caller waits for it
connection   the actor that opens sessions, and the only one to feed the table
keepalive    the actor that tells a hung server from a quiet one
session      one conversation with a server, over one of `transports/`
sending      one attempt at a call, and its outcome
"""
