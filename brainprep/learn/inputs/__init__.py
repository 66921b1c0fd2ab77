"""From a store to a model's inputs: the scans, their target, their split and their preparation."""
