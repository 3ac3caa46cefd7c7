"""Numerical integration of a log density in a few dimensions."""
