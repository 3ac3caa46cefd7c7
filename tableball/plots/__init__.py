"""Figures, drawn with ArviZ and matplotlib."""

from tableball.plots.entropy import plot_entropy as plot_entropy
from tableball.plots.multiplication import multiplication_table as multiplication_table
from tableball.plots.multiplication import plot_multiplication as plot_multiplication
from tableball.plots.narrowing import plot_narrowing as plot_narrowing
from tableball.plots.simplex import plot_simplex as plot_simplex
from tableball.plots.verdict import plot_check as plot_check
