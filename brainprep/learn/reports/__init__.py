"""Results as pages, figures and lines of text."""
