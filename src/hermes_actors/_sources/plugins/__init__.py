"""The owner's own code as a source: inline, or in a worker process."""
