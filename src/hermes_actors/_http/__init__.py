"""One HTTP client and one HTTP server."""
