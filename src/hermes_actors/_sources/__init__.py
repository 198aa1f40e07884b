"""Where tools come from. Each kind is a subclass of `source.Source`."""
