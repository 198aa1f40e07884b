"""The queries, one module for each table. Each is written once for both engines."""
