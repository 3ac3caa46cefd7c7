"""Adaptive quadrature along lines, which the line, strip and plane integrators are built on."""
