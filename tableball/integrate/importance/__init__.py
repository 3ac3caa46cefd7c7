"""Importance sampling, for more dimensions than quadrature can take."""
