"""Where tools come from. Each kind implements `_catalog.source.Source`."""
