"""Features of a cohort on disk."""
