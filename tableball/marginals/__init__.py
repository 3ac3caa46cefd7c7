"""The distribution of any expression of a solved model."""
