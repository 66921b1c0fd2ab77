"""Templates, atlases and network weights: taken from pinned wheels into a cache, once."""
