"""The marginal distribution of any expression of a solved model.

Start at `rules`, which chooses a method for an expression and returns a `Distribution`. A user
sees that through `marginal.Marginal`, which adds names, shapes and SciPy's method names.
"""
