"""A small language of array expressions, which the solver can both inspect and evaluate in batches.

Shapes are concrete, every value is a float64, and constants fold as an expression is built.
Batch axes come last, so that NumPy's broadcasting needs no padding.
"""

# Importing these registers their rules with `algebra`.
from tableball.expr import arithmetic_rules, log_rules  # noqa: F401
