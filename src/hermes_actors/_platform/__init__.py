"""All that is POSIX-only: processes, sandboxes, pipes, Unix sockets, locks and signals."""
