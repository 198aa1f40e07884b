"""MCP servers as sources.

pool               a server's instances, and which client has which
spec               what an instance is started with, and who may share it
instance           one process or upstream session, as a `Source`
lifecycle          the states of its connection, and the table of their transitions
connection_state   the latest state, and how a caller waits for a session
connection         the actor that opens sessions, and the only one to feed the table
keepalive          the actor that tells a hung server from a quiet one
session            one conversation with a server, over one of `transports/`
sending            one attempt at a call, and its outcome
"""
