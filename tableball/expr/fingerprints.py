"""Give each element of an expression a hash of its formula and its data.

Two elements with one hash are the same function of their variables, but for a chance of 2⁻⁶⁴.
This is *value numbering* (Cocke and Schwartz 1970, "Programming Languages and Their Compilers").
"""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy import sparse

from tableball.expr.kernels import POINTWISE, REDUCTIONS, Array
from tableball.expr.layout import positions
from tableball.expr.nodes import Expr, fold

# Of the finaliser of SplitMix64 (Steele, Lea and Flood 2014), which spreads each bit over all 64.
_OFFSET = 0x9E3779B97F4A7C15
_ROUNDS = ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1))


def mixed(*values: Array | int) -> Array:
    """Return a hash of some whole numbers in their order, element by element."""
    state = np.zeros(1, np.uint64)
    for value in values:
        state = state + np.asarray(value).astype(np.uint64) + np.uint64(_OFFSET)
        for shift, multiplier in _ROUNDS:
            state = (state ^ (state >> np.uint64(shift))) * np.uint64(multiplier)
    return state


def fingerprints(exprs: Sequence[Expr], known: Mapping[Expr, Array]) -> list[Array]:
    """Return a hash for each element, given those of some variables. Any others are all unlike."""
    return fold(exprs, lambda step, args: _hashes(step, args).reshape(step.shape), known)


def _bits(numbers: Array) -> Array:
    return np.array(numbers, dtype=float).view(np.uint64)


def _hashes(step: Expr, args: list[Array]) -> Array:
    if step.op == "constant":
        return mixed(_bits(step.data))
    if step.op == "gather":
        return np.asarray(args[0].ravel()[step.data])
    if step.op == "concat":
        return np.concatenate([arg.ravel() for arg in args])
    name = id(step)
    if step.op in POINTWISE:
        return np.broadcast_to(mixed(name, *args), step.shape or (1,))
    if step.op in REDUCTIONS:  # none of them depends on the order of its terms
        return mixed(name, mixed(args[0]).sum(axis=step.data))
    if step.op == "linear":
        cells, totals = sparse.coo_array(step.data), np.zeros(step.size, np.uint64)
        np.add.at(totals, cells.row, mixed(_bits(cells.data), args[0].ravel()[cells.col]))
        return mixed(name, totals)
    return mixed(name, positions(step.shape))
