"""Add up a group's rows quickly, where each is a link function of a + b.

Here a depends on the row and the outer point, and b on the group and the node. Since
exp(a + b) = exp(a) exp(b), the exponentials of the rows serve all the nodes. Logs are the other
dear step, and rows of equal weight share one, of their product. Successes and failures share them
too, since softplus(-x) = softplus(x) - x.
"""

from typing import NamedTuple

import numpy as np
from scipy import sparse

from tableball import effort
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.arrays import selection
from tableball.expr.kernels import Array, flatten, linear
from tableball.expr.nodes import Expr, Variable, constant

LINKS = ("exp", "softplus")
MAX_OFFSET = 300.0  # past which exp(a) could underflow, where exp(a + b) does not
FACTORS_PER_LOG = 16  # their product overflows only if their logs average more than 44
LARGEST_UNSHIFTED = 320.0  # of b times a product's factors. The rest of a float's range is for a
LEAST_SHIFTED_FACTOR = 1e-19  # so that their product cannot underflow
MAX_WEIGHT = 1e8  # of all the rows. Rounding 1 + x costs each unit of it 1e-16
MAX_MIRRORED_WEIGHT = 1e6  # since softplus(x) - x costs each unit up to 1e-13
EXP_OPERATIONS = 5  # for an exp or a log, with the steps round it
MAX_DEPTH = 12  # of the sums that are opened


class Adder:
    """Adds up weighted rows by member, at two batch axes."""

    def __init__(self, matrix: sparse.csr_array) -> None:
        self._matrix, count = matrix, matrix.shape[0]
        # With a row for each member it need only multiply, which is several times quicker.
        self._is_diagonal = matrix.shape[1] == count and all(
            np.array_equal(x, np.arange(count)) for x in (matrix.indices, matrix.indptr[:-1])
        )

    def __call__(self, rows: Array) -> Array:
        """Return a new array, with a row for each member."""
        if self._is_diagonal:
            return self._matrix.data[:, None, None] * flatten(rows, 2)
        return linear(2, self._matrix, rows)


class Sum(NamedTuple):
    """Rows that are `offset + moving[places]`, where only `moving` has a plate's variables."""

    offset: Expr
    moving: Expr
    places: Array


def as_sum(x: Expr, own: frozenset[Variable], depth: int = MAX_DEPTH) -> Sum:
    """Part a flat expression into an offset, and as few moving elements as can be found."""
    moves = [not own.isdisjoint(arg.variables) for arg in x.args]
    if depth and x.op == "gather":
        offset, moving, index = as_sum(layout.reshape(x.args[0], (x.args[0].size,)), own, depth - 1)
        return Sum(layout.gather(offset, x.data.ravel()), moving, index[x.data.ravel()])
    if depth and x.op in ("add", "sub", "mul") and sum(moves) == 1:
        inner, other = x.args if moves[0] else x.args[::-1]
        if inner.shape == x.shape and (x.op != "mul" or other.size == 1):
            offset, moving, index = as_sum(inner, own, depth - 1)
            if x.op == "mul":
                other = layout.reshape(other, ())
                return Sum(a.mul(other, offset), a.mul(other, moving), index)
            offset = a.apply(x.op, *((offset, other) if moves[0] else (other, offset)))
            return Sum(offset, a.neg(moving) if x.op == "sub" and moves[1] else moving, index)
    return Sum(constant(np.zeros(x.size)), x, np.arange(x.size))


def are_mirrors(x: Expr, y: Expr) -> bool:
    """Say whether two expressions are the softplus of one argument, and of minus that."""
    if not x.op == y.op == "softplus":
        return False
    return a.neg(x.args[0]) is y.args[0] or a.neg(y.args[0]) is x.args[0]


class SeparableRows:
    """The total of some rows by member, for an exp or a softplus of a `Sum`.

    Attributes
    ----------
    inputs : list of Expr
        The values that `total` takes.
    width, cost : int
        The cells in its largest array, and the operations, for each node.
    """

    def __init__(
        self, op: str, parts: Sum, adder: sparse.csr_array, mirrored: sparse.csr_array | None
    ) -> None:
        offset, moving, index = parts
        self._of_moving = Adder(adder @ selection(index, moving.size))
        adder = adder if mirrored is None else adder + mirrored
        is_safe = a.apply("gt", MAX_OFFSET, a.apply("abs", offset))
        factors = a.switch(is_safe, a.apply("exp", offset), np.nan)
        weights, self._op = adder.sum(axis=0), op
        members = np.zeros(len(index), np.intp)
        members[adder.tocoo().col] = adder.tocoo().row
        if op == "exp":  # the rows of one moving element add up before they meet it
            _, firsts, runs = np.unique(index, return_index=True, return_inverse=True)
            factors = layout.add_at(a.mul(weights, factors), runs, firsts.shape)
            weights, self._layers = np.ones(len(firsts)), [len(firsts)]
        else:
            order, firsts, self._layers = _layered(index, weights)
            factors, weights = layout.gather(factors, order), weights[firsts]
        places = members[firsts], np.arange(len(firsts))
        self._of_runs = Adder(sparse.csr_array((weights, places), (adder.shape[0], len(firsts))))
        self._runs = index[firsts]
        self.inputs = [factors, moving]
        self._mirrored = None
        if mirrored is not None:
            self._mirrored = Adder(mirrored @ selection(index, moving.size))
            self.inputs.append(layout.linear(mirrored, offset, mirrored.shape[:1]))
        logs = len(firsts) if op == "softplus" else 0
        self.width = len(firsts)
        self.cost = factors.size + EXP_OPERATIONS * (moving.size + logs)

    @classmethod
    def of(
        cls,
        rows: Expr,
        adder: sparse.csr_array,
        own: frozenset[Variable],
        mirrored: sparse.csr_array | None = None,
    ) -> "SeparableRows | None":
        """Return the quick form of some flat rows, if they have one and it saves work.

        Where the rows are softplus(x), `mirrored` may add up softplus(-x) as well.
        """
        if rows.op not in LINKS:
            return None
        weight = sum(np.abs(each.data).sum() for each in (adder, mirrored) if each is not None)
        if weight > (MAX_WEIGHT if mirrored is None else MAX_MIRRORED_WEIGHT):
            return None
        parts = as_sum(rows.args[0], own)
        saves_work = mirrored is not None or len(np.unique(parts.places)) < len(parts.places)
        return cls(rows.op, parts, adder, mirrored) if saves_work else None

    def total(self, factors: Array, moving: Array, mirrored_offsets: Array | None = None) -> Array:
        """Return the total by member and batch. Where it is not finite, it is in doubt."""
        effort.spend(self.cost * moving[0].size, len(self._layers))
        if self._op == "exp":
            return self._of_runs(factors * np.exp(moving)[self._runs])
        if moving.max() * len(self._layers) < LARGEST_UNSHIFTED:
            total = self._of_runs(self._logs(factors, moving, None))
            shifted = moving
        else:  # a large b is taken out of the log, as 1 + exp(a + b) = exp(b) (exp(-b) + exp(a))
            shifts, shifted = np.maximum(moving, 0), np.minimum(moving, 0)
            factors = np.where(factors > LEAST_SHIFTED_FACTOR, factors, np.nan)
            total = self._of_runs(self._logs(factors, shifted, np.exp(-shifts)[self._runs]))
            total += self._of_moving(shifts)
        if self._mirrored is not None:
            total -= self._mirrored(shifted)
            total -= mirrored_offsets
        return total

    def _logs(self, factors: Array, moving: Array, ones: Array | None) -> Array:
        """Return the log of each run's product of `ones` + `factors` × exp(`moving`)."""
        scales = np.exp(moving)[self._runs]
        start, *later = self._layers
        products = factors[:start] * scales
        products += 1.0 if ones is None else ones
        spare = np.empty_like(products)
        for count in later:
            layer = np.multiply(factors[start : start + count], scales[:count], spare[:count])
            layer += 1.0 if ones is None else ones[:count]
            products[:count] *= layer
            start += count
        return np.log(products, out=products)


def _layered(index: Array, weights: Array) -> tuple[Array, Array, list[int]]:
    """Arrange rows in runs that share a moving element and a weight, the longest runs first.

    Return an order that has the first row of every run, then the second of those that have one, and
    so on. Then return the first rows, and the number of rows in each layer.
    """
    _, kinds = np.unique(np.stack([index, weights]), axis=1, return_inverse=True)
    run_in_kind, layers = np.divmod(layout.ranks_within(kinds), FACTORS_PER_LOG)
    _, runs, lengths = np.unique(
        kinds * len(index) + run_in_kind, return_inverse=True, return_counts=True
    )
    order = np.lexsort((runs, -lengths[runs], layers))
    return order, order[: len(lengths)], np.bincount(layers).tolist()
