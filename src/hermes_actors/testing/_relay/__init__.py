"""The fault injector's process. It is run by its folder's path, on the standard library alone.

plan       chooses each call's fault, and keeps the journal
on_stdio   stands between a client's pipes and a server's
on_http    does the same for Streamable HTTP
"""
