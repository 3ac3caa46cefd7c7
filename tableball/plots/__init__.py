"""Figures, drawn with ArviZ and matplotlib."""

from tableball.plots.narrowing import plot_narrowing as plot_narrowing
