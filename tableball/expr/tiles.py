"""Add up a formula over many rows of data, a tile of rows and points at a time.

A tile is small enough to stay in the processor's cache while every step of the formula passes over
it. This is *loop tiling* (Lam, Rothberg and Wolf 1991, "The Cache Performance and Optimizations of
Blocked Algorithms"). A sum that is NaN means only that the plain expression must decide.
"""

from collections.abc import Iterator, Sequence
from functools import cached_property, reduce
from itertools import batched, pairwise, product
from typing import Any, NamedTuple

import numpy as np

from tableball import effort
from tableball.expr import threads
from tableball.expr.hazards import LOGS
from tableball.expr.kernels import REDUCTIONS, Array, is_arithmetic, kernel_for, run

TILE_CELLS = 2**16  # half a megabyte. A smaller tile spends more of its time in Python
TILE_POINTS = 256  # at most, so that a tile is about square, which suits a matrix product
TILES_PER_TASK = 8  # a few milliseconds of work, which repays handing it to a thread
FACTORS_PER_PRODUCT = 8  # which overflows only if their logs average more than 88
FACTORS_PER_LOG = FACTORS_PER_PRODUCT**2  # in a product of products, unless that overflows
LEAST_FACTOR = 1e-4  # and no product of so many underflows, if none is less than this
# Rounding 1 + x costs each log 1e-16, which is slight only if the logs average more than this.
LEAST_MEAN_LOG = 1e-3
NEGLIGIBLE_LOG = -40.0  # a term so far below the greatest of a sum is lost in its rounding
# Past this a predictor may overflow, and what comes of that depends on the order of its terms.
LARGEST_INPUT = 1e150
COLUMNS_PER_OPERATION = 32  # of a dense matrix product, which take as long as one other operation

_ENDINGS = ("softplus", "log1p", "log", "logsumexp", "logaddexp")  # whose logs many rows can share


class Step(NamedTuple):
    """One step of a formula, whose arguments are the places of earlier steps.

    Two operations bring data in, with a row for each row of the sum or one that serves them all.
    A "column" is its `data`. A "predictor" is its `data` times the inputs at its `keys`.
    Any other operation is pointwise, or reduces its arguments to one.
    """

    op: str
    data: Any = None
    args: tuple[int, ...] = ()
    keys: Array | slice | None = None

    @property
    def has_rows(self) -> bool:
        """Whether its data differ from row to row."""
        return self.op in ("column", "predictor") and self.data.shape[0] > 1

    def at(self, rows: slice | Array) -> "Step":
        """Return the step for some of the rows."""
        is_all = isinstance(rows, slice) and self.has_rows and rows == slice(0, self.data.shape[0])
        return self._replace(data=self.data[rows]) if self.has_rows and not is_all else self


class _Strip(NamedTuple):
    """The formula and the weights for the rows of one tile."""

    steps: list[Step]
    weights: Array
    is_even: bool  # whether the weights are all the same


class RowSum:
    """The weighted sum of a formula over rows, as a function of a vector of inputs.

    Parameters
    ----------
    steps : sequence of Step
        The last gives the formula's value.
    weights : ndarray
        One for each row. Long runs of equal weights are quicker to add up.
    """

    def __init__(self, steps: Sequence[Step], weights: Array) -> None:
        self._steps, self._weights = steps, weights
        self._last_use = {arg: place for place, step in enumerate(steps) for arg in step.args}
        self._ends_in_log = steps[-1].op in _ENDINGS
        self._cuts = _ends_of_runs(weights) if self._ends_in_log else [0, len(weights)]

    @cached_property
    def cost(self) -> int:
        """The operations for one point."""
        matrices = [step.data for step in self._steps if step.op == "predictor"]
        products = sum(
            matrix.size // COLUMNS_PER_OPERATION if isinstance(matrix, np.ndarray) else matrix.nnz
            for matrix in matrices
        )
        passes = sum(1 for step in self._steps if step.args or step.has_rows)
        return int(products + passes * len(self._weights))

    def __call__(self, inputs: Array) -> Array:
        """Return the sum at a batch of points, or NaN where it is in doubt."""
        flat = inputs.reshape(len(inputs), -1)
        count = flat.shape[1]
        effort.spend(count * self.cost, len(self._steps))
        width = max(min(count, max(TILE_POINTS, TILE_CELLS // len(self._weights))), 1)
        strips = list(self._strips(TILE_CELLS // width))
        pieces = {s: np.ascontiguousarray(flat[:, s : s + width]) for s in range(0, count, width)}
        tasks = list(product(batched(strips, TILES_PER_TASK), pieces))

        def work(task: tuple[Sequence[_Strip], int]) -> Array:
            some_strips, start = task
            add_up = self._sum_of_logs if self._ends_in_log else self._sum
            return reduce(np.add, (add_up(strip, pieces[start]) for strip in some_strips))

        is_large = count * len(self._weights) > TILES_PER_TASK * TILE_CELLS
        sums = threads.spread(work, tasks) if is_large else map(work, tasks)
        total = np.zeros(count)
        for (_, start), part in zip(tasks, sums, strict=True):
            total[start : start + width] += part
        total[~(np.abs(flat) < LARGEST_INPUT).all(axis=0)] = np.nan
        return total.reshape(inputs.shape[1:])

    def _strips(self, height: int) -> Iterator[_Strip]:
        if height < len(self._weights):
            height -= height % FACTORS_PER_LOG
        for first, end in pairwise(self._cuts):
            for start in range(first, end, height):
                rows = slice(start, min(start + height, end))
                weights = self._weights[rows]
                is_even = self._ends_in_log and bool((weights == weights[0]).all())
                yield _Strip([step.at(rows) for step in self._steps], weights, is_even)

    def _sum(self, strip: _Strip, inputs: Array) -> Array:
        [values] = self._values(strip, inputs, len(strip.steps))
        return strip.weights @ values

    def _sum_of_logs(self, strip: _Strip, inputs: Array) -> Array:
        """Add up a formula that ends in a log, with one log for many rows where that is exact."""
        last, weights = strip.steps[-1], strip.weights
        args = self._values(strip, inputs, len(strip.steps) - 1)
        factors, total = args[0], np.zeros(inputs.shape[1])
        if last.op == "softplus":
            np.exp(factors, out=factors)
            factors += 1.0
        elif last.op in ("logsumexp", "logaddexp"):
            greatest, factors = _relative_to_greatest(args)
            total = weights @ greatest
        elif factors.min() >= (0 if last.op == "log1p" else LEAST_FACTOR):
            if last.op == "log1p":
                factors += 1.0
        else:  # a product could underflow, or hide a negative factor
            total = weights @ kernel_for(last.op, None, 1)(factors, out=factors)
            return np.where(np.isinf(total), np.nan, total)  # the log may have a guard
        if strip.is_even:
            total = total + weights[0] * _log_of_product(factors)
        else:
            total = total + weights @ np.log(factors, out=factors)
        size = np.abs(total)
        is_exact = (size < np.inf) & (size > LEAST_MEAN_LOG * np.abs(weights).sum())
        if not is_exact.all():
            total[~is_exact] = self._sum(strip, inputs[:, ~is_exact])
        return total

    def _values(self, strip: _Strip, inputs: Array, count: int) -> list[Array]:
        """Take so many steps on one tile. Return the next one's arguments, or else the result.

        Each comes in an array of its own, which may be written over.
        """
        steps, shape = strip.steps, (len(strip.weights), inputs.shape[1])
        values: dict[int, Array] = {}
        in_doubt = np.zeros(shape[1], dtype=bool)
        for place, step in enumerate(steps[:count]):
            args = [values[arg] for arg in step.args]
            spare = None
            for arg in set(step.args):
                if self._last_use[arg] == place:
                    finished = values.pop(arg)
                    if finished.shape == shape and steps[arg].op != "column":
                        spare = finished
            values[place] = value = _value(step, args, inputs, spare)
            if step.op in LOGS and step.data:  # only the plain expression knows what its guard says
                in_doubt |= np.isinf(value).any(axis=0)
        wanted = steps[count].args if count < len(steps) else (count - 1,)
        found = []
        for place in wanted:
            value = values[place]
            if value.shape != shape or steps[place].op == "column" or wanted.count(place) > 1:
                value = np.broadcast_to(value, shape).copy()
            found.append(value)
        if in_doubt.any():
            found[0][:, in_doubt] = np.nan
        return found


def _value(step: Step, args: list[Array], inputs: Array, spare: Array | None) -> Array:
    """Carry out one step, in a spare array if there is one and the operation can use it."""
    if step.op == "column":
        return step.data
    if step.op == "predictor":
        return step.data @ inputs[step.keys]
    if step.op in REDUCTIONS:
        return run(step.op, (0,), [np.stack(np.broadcast_arrays(*args))], 1)
    if is_arithmetic(step.op, step.data):
        return kernel_for(step.op, step.data, 1)(*args, out=spare)
    value = run(step.op, step.data, args, 1)
    # Code that is not ours may return its argument, or an array that it keeps.
    return value.copy() if step.op == "map" else value


def _relative_to_greatest(logs: list[Array]) -> tuple[Array, Array]:
    """Return the greatest of some logs, and the sum of their exponentials over its own.

    Each log is exchanged with the greatest so far, which thus needs no exponential.
    """
    greatest, *others = logs
    lesser = []
    for other in others:
        lesser.append(np.minimum(greatest, other))
        np.maximum(greatest, other, out=greatest)
    total: Any = 1.0
    for gap in lesser:
        gap -= greatest
        np.exp(np.maximum(gap, NEGLIGIBLE_LOG, out=gap), out=gap)  # an underflow is slow
        total = np.add(gap, total, out=gap)
    return greatest, total if lesser else np.ones(greatest.shape)


def _log_of_product(factors: Array) -> Array:
    """Return the sum of the logs down each column, with one log for each group of rows."""
    products = _products(factors)
    total = np.log(_products(products)).sum(axis=0)
    return np.log(products).sum(axis=0) if (total == np.inf).any() else total


def _products(factors: Array) -> Array:
    """Return fewer rows with the same product."""
    height, width = factors.shape
    groups, left_over = divmod(height, FACTORS_PER_PRODUCT)
    products = np.empty((groups + bool(left_over), width))
    grouped = factors[left_over:].reshape(FACTORS_PER_PRODUCT, groups, width)
    np.multiply.reduce(grouped, out=products[:groups])
    if left_over:
        np.multiply.reduce(factors[:left_over], out=products[-1])
    return products


def _ends_of_runs(weights: Array) -> list[int]:
    """Return the places that part the long runs of equal weights from the other rows."""
    ends = np.flatnonzero(np.diff(weights, prepend=np.nan, append=np.nan) != 0)
    is_long = np.diff(ends) >= FACTORS_PER_LOG
    return sorted({0, len(weights), *ends[:-1][is_long].tolist(), *ends[1:][is_long].tolist()})
