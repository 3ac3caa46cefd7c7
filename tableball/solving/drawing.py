"""Draw the values of expressions in batches, so that memory is little more than the result."""

from collections.abc import Iterator, Sequence

import numpy as np

from tableball import effort
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, evaluate, footprint
from tableball.solving.solution import Solution

# 32 MB for an array. A batch of draws has a fixed cost too, so smaller ones would be slower.
CELLS_AT_ONCE = 4_000_000
# Expressions are evaluated in arrays of 2 MB, whose memory is used again, unless that would leave
# so few draws in each that their fixed cost would tell.
EVALUATED_CELLS, FEWEST_EVALUATED = 250_000, 200


def draws_of(
    solution: Solution,
    exprs: Sequence[Expr],
    dtypes: Sequence[str],
    count: int,
    rng: np.random.Generator,
) -> list[Array]:
    """Return joint draws of the expressions, each with a row for each draw."""
    results = [np.empty((*x.shape, count), dtype) for x, dtype in zip(exprs, dtypes, strict=True)]
    width = max(footprint(exprs)[0], sum(x.size for x in exprs))
    for rows, point in _points(solution, count, width, rng):
        with effort.unmetered():
            evaluated = evaluate(exprs, point)
        for result, values in zip(results, evaluated, strict=True):
            result[..., rows] = values
    return [np.moveaxis(result, -1, 0) for result in results]  # views, since transposing is slow


def _points(
    solution: Solution, count: int, width: int, rng: np.random.Generator
) -> Iterator[tuple[slice, PointDict]]:
    """Yield draws of the free variables, in batches that leave room for `width` cells each."""
    # The batches that are drawn do not depend on the width, so neither do a seed's draws.
    free = sum(factor.variable.size for factor in solution.factors if factor.variable)
    evaluated_cells = min(CELLS_AT_ONCE, max(EVALUATED_CELLS, FEWEST_EVALUATED * width))
    for start, stop in _batches(count, free, CELLS_AT_ONCE):
        point = solution.draw(stop - start, rng)
        for low, high in _batches(stop - start, width, evaluated_cells):
            some: PointDict = {variable: x[..., low:high] for variable, x in point.items()}
            yield slice(start + low, start + high), some


def _batches(count: int, width: int, cells: int) -> Iterator[tuple[int, int]]:
    step = max(1, cells // max(1, width))
    return ((start, min(start + step, count)) for start in range(0, count, step))
