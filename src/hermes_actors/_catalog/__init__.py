"""What the sources offer, and the names that it goes by."""
