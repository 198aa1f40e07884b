"""Finding tools for a query, by keywords and by meaning."""
