"""Reusing a trained encoder, and keeping the people whom it saw out of later tests."""
