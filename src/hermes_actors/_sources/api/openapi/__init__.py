"""Turning an OpenAPI document into tools. It runs as a process of its own; see `__main__`."""
