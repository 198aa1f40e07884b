"""JSON Schemas: checking values against them, and converting them for models' APIs."""
