"""Figures, drawn with ArviZ and matplotlib."""

from tableball.plots.entropy import plot_entropy as plot_entropy
from tableball.plots.narrowing import plot_narrowing as plot_narrowing
from tableball.plots.simplex import plot_simplex as plot_simplex
from tableball.plots.verdict import plot_check as plot_check
