"""Estimates from random draws, with their errors."""
