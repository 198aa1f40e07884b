"""`connect`: a client's stdio, carried to the one gateway that all clients share.

finding   reaches the shared gateway, and starts it if there is none
memory    knows what the client and a new gateway must be told when the old one has gone
link      carries the lines
"""
