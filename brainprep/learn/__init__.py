"""Models on the store."""
