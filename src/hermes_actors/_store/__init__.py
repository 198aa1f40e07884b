"""State that outlives a process, and that all the gateways in a home share."""
