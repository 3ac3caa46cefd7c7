"""Discrete variables, summed out by bucket elimination."""
