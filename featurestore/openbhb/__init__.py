"""Exchange with OpenBHB's layout (Dufumier 2022, 4.2.4), as its Hugging Face copy arranges it."""
