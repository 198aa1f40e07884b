"""`connect`: a client's stdio, carried to the one gateway that all clients share.

A link runs for each server of each client, so it must be small and start quickly. It imports only
the standard library, and not the heavy parts of that. So it has threads where the rest has Trio.

command    reads the command line, and settles which gateway is meant
finding    reaches that gateway, and has `starting` start it if there is none
messages   reads what the link must know of a line, and leaves the line as it came
memory     knows what the client and a new gateway must be told when the old one has gone
link       carries the lines
"""
