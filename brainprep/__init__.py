"""From T1-weighted brain scans to a quality-controlled feature store and trained models."""
