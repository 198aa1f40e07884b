"""One HTTP client and one HTTP server.

client       requests, redirects, TLS, and whether a request has left
server       listening, and answering each request
connection   the server's side of one TCP connection, and the parsing of its requests
websocket    either end of an open WebSocket
dialing      opening a WebSocket to a server, through a proxy if need be
statuses     what a status proves
access       what the client needs from a holder of OAuth tokens
"""
