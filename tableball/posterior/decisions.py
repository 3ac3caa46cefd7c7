"""Which element along a dim is the greatest, and what it would cost to choose each."""

import numpy as np
import xarray as xr

from tableball.errors import Refusal, attempt
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr
from tableball.marginals.contests import contests_along, standings_of
from tableball.marginals.greatest import Standings
from tableball.marginals.rules import Marginals
from tableball.posterior.expectation import by_random_points
from tableball.posterior.quantities import Quantity


def best_of(
    marginals: Marginals, quantity: Quantity, dim: str | None, draws: int, rng: np.random.Generator
) -> xr.Dataset:
    """Return the standings along a dim: by quadrature if possible, and else from random points."""
    expr, axis = quantity.expr, _axis_of(quantity, dim)
    found = attempt(standings_of, marginals.solution, marginals, expr, contests_along(expr, axis))
    if isinstance(found, Refusal):
        found, method = _from_random_points(marginals, expr, axis, draws, rng)
    else:
        method = "quadrature"
        if not _has_variances(marginals, expr):
            found = found._replace(expected_loss_error=np.full(expr.size, np.inf))
    dims = tuple(quantity.coords)
    figures = {name: (dims, x.reshape(expr.shape)) for name, x in found._asdict().items()}
    return xr.Dataset(figures, quantity.coords, {"method": method})


def _axis_of(quantity: Quantity, dim: str | None) -> int:
    name, dims = quantity.name, tuple(quantity.coords)
    if not dims:
        raise ValueError(f"{name} is a scalar. To compare several, pass pt.stack([a, b])")
    if dim not in dims and not (dim is None and len(dims) == 1):
        raise KeyError(f"dim must be one of the dims of {name}, {dims}, and not {dim!r}")
    axis = 0 if dim is None else dims.index(dim)
    if quantity.expr.shape[axis] < 2:
        raise ValueError(f"{name} has fewer than two elements along {dims[axis]!r} to compare")
    return axis


def _has_variances(marginals: Marginals, expr: Expr) -> bool:
    """Say whether the tails are light enough for nodes to find a mean, beyond which they stop."""
    if np.isfinite(expr.range[:2]).all():
        return True
    moments = attempt(lambda: marginals(expr).moments(np.arange(expr.size)))
    return not isinstance(moments, Refusal) and bool(np.isfinite(moments).all())


def _from_random_points(
    marginals: Marginals, expr: Expr, axis: int, draws: int, rng: np.random.Generator
) -> tuple[Standings, str]:
    top = layout.reduce("max", expr, [axis], keepdims=True)
    wins = by_random_points(marginals, a.apply("eq", expr, top), draws, rng)
    loss = by_random_points(marginals, a.sub(top, expr), draws, rng)
    # An arm that is seldom beaten has too few losses for their spread to show its error. Allow for
    # as many more as the error of its chance does, each the size of the contest's largest loss.
    largest: Array = np.nan_to_num(loss.value).max(axis=axis, keepdims=True)
    unseen = np.where(wins.resolved | (wins.value < 1 / 2), 0.0, wins.error * largest)
    return Standings(wins.value, wins.error, loss.value, np.fmax(loss.error, unseen)), wins.method
