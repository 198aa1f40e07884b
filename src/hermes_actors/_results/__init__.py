"""Results that are too large for a model: their previews, and the reading of their parts."""
