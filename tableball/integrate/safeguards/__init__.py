"""Searches for what an integrator could miss: narrow peaks, far modes and divergent mass."""
