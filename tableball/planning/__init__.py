"""Decide how each variable is removed, and forecast the cost, before any work is done."""
