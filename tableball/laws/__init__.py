"""Distributions of numbered scalar elements. They know nothing of PyMC."""
