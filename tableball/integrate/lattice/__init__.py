"""The trapezoid rule on a lattice round each mode, for smooth densities. Start at `integral`."""
