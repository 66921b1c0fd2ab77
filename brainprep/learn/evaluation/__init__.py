"""How good a fitted model is, why, and how it compares with others."""
