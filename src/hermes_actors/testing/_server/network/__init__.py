"""The network transports, with a thread for each connection.

`connection` moves bytes, `exchange` speaks HTTP/1.1, and `listener` accepts clients and turns
away those that the options say. `streamable`, `sse` and `websocket` carry the messages.
"""
