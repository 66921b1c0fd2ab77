"""Find and check input."""
