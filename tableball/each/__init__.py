"""One model on many data sets."""

from tableball.each.entry import solve_each

__all__ = ["solve_each"]
