"""Figures, drawn with ArviZ and matplotlib."""

from tableball.plots.narrowing import plot_narrowing as plot_narrowing
from tableball.plots.verdict import plot_check as plot_check
