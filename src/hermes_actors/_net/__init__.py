"""Reaching out over the network: TLS, proxies, redirects, and why any of it failed."""
