"""Adaptive integration of a log density in up to four dimensions. It knows nothing of models."""
