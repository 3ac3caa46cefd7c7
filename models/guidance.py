"""Guidance.

A generator makes x from a standard normal, and we want x near a target. Guidance at scale t
multiplies the generator's density by exp(-(x - target)² / 2), raised to the power t.
"""

import pymc as pm
from scipy import stats


def model(target=2.0, scale=1.0):
    """Model x under guidance towards `target`. A normal's power multiplies its precision."""
    with pm.Model() as guidance:
        x = pm.Normal("x", 0, 1)
        pm.Normal("y", x, sigma=scale**-0.5, observed=target)
    return guidance


def closed_form(target=2.0, scale=1.0):
    """Add the precisions, 1 and `scale`, and weight the two centres by them."""
    return {"x": stats.norm(scale * target / (1 + scale), (1 + scale) ** -0.5)}
