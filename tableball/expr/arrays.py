"""Small routines on plain arrays, which are not operations of an expression."""

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import sparse

from tableball.expr.kernels import Array

BISECTIONS = 64  # enough to narrow a bracket by more than the precision of a float


def bisect(is_past: Callable[[Array], Array], low: Array, high: Array) -> Array:
    """Return the point in each bracket at which a condition turns true, jumps included."""
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if ((middle == low) | (middle == high)).all():
            break
        past = is_past(middle)
        low, high = np.where(past, low, middle), np.where(past, middle, high)
    return (low + high) / 2


def systematic_sample(weights: Array, size: int) -> tuple[Array, Array]:
    """Return the places at evenly spaced shares of the total weight, and how often each comes."""
    below = np.cumsum(weights)
    places = np.searchsorted(below, below[-1] * (np.arange(size) + 1 / 2) / size)
    return np.unique(places, return_counts=True)


def distinct(values: Array) -> Array:
    """Return sorted unique values. NumPy's way, by hashing, is far slower on many integers."""
    values = np.sort(values, axis=None)
    is_first = np.ones(len(values), dtype=bool)
    is_first[1:] = values[1:] != values[:-1]
    return values[is_first]


def kron(matrix: Array, columns: int) -> Any:
    """Return the matrix that does to a flat array what `matrix` does to each of its columns."""
    return matrix if columns == 1 else sparse.kron(matrix, sparse.eye_array(columns), format="csr")


def selection(index: Array, length: int) -> sparse.csr_array:
    """Return the sparse matrix that gathers `index` from a vector of this length."""
    entries = (np.ones(index.size), index.ravel(), np.arange(index.size + 1))
    return sparse.csr_array(entries, shape=(index.size, length))
