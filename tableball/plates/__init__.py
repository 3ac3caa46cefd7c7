"""Plates: many small integrals that are independent given the outer variables, done at once."""
