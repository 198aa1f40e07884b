"""HTTP APIs as sources: one endpoint (`remote`), or every operation of a spec (`openapi`)."""
