"""Tables of plain probabilities, for a pass that provably neither underflows nor overflows.

A pass in logs spends most of its time on exponentials, logs and maxima. A Bayesian network seldom
needs them. Each table here has a *span*, a bound on the size of the log of any entry but a zero.
Spans add up under multiplication, so they are followed without looking at the entries. Only when
a bound grows too large is a table measured, and scaled to centre its logs on zero.
"""

from collections.abc import Sequence
from itertools import accumulate, pairwise
from math import log, sqrt

import numpy as np

from tableball import memory
from tableball.expr.kernels import Array

# Of a bucket's product. A probability of 1e-200, divided by its total, is still a normal float.
MAX_SPAN = 200.0


def exponentiated(tables: Sequence[Array]) -> tuple[list[Array], list[float]] | None:
    """Return tables of logs as probabilities, and their spans, unless they are large or wide."""
    ends = [*accumulate([table.size for table in tables], initial=0)]
    if ends[-1] > memory.cells_at_once():
        return None
    logs = np.concatenate(tables, axis=None)
    spans = np.maximum.reduceat(np.where(logs == -np.inf, 0.0, np.abs(logs)), ends[:-1])
    if not spans.max() <= MAX_SPAN:  # which also holds of a NaN
        return None
    flat = np.exp(logs, out=logs)
    pieces = zip(pairwise(ends), tables, strict=True)
    return [flat[i:j].reshape(table.shape) for (i, j), table in pieces], spans.tolist()


def centred(table: Array) -> tuple[Array, float, float]:
    """Return a table over a scale that makes its span least, that span, and the scale's log."""
    greatest = float(table.max())
    if not greatest:
        return table, 0.0, 0.0
    least = float(np.where(table > 0, table, greatest).min())
    scale = sqrt(least * greatest)
    return table / scale, log(greatest / scale), log(scale)
