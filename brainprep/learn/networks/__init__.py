"""Neural networks: their layers, their augmentations, and the one loop that trains them."""
