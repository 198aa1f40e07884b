"""`connect`: a client's stdio, carried to the one gateway that all clients share.

finding   the shared gateway, started if there is none
memory    what a new gateway must be told, and the client, when the old one has gone
link      the bytes
"""
