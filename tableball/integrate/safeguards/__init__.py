"""Searches for what an integrator could miss: narrow or distant modes, and divergent mass.

An integrator judges its error from its own nodes, so it cannot notice what happens where it has
none. Each safeguard looks in one such place, and says what it guarantees and what it does not.

They share a few words. The *height* of a point is its log density, and differences of height are in
*nats*. A *mode* is a local maximum. Its *width* is the standard deviation of the normal density
that has the same curvature there. All points are in the free coordinates of `tableball.supports`.
"""
