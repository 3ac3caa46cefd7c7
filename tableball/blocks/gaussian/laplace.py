"""Approximate a latent Gaussian field by a Gaussian block, with normal pseudo-observations.

Each row's log likelihood f(η) is replaced by a parabola in its linear predictor η. Taking f's slope
and curvature at the mode, again and again, is iteratively reweighted least squares, and ends at the
Laplace approximation. Averaging them over η's spread corrects its mean for skew (Opper and
Archambeau 2009, "The variational Gaussian approximation revisited").

The parabolas are fitted at one value of the scales, and the block then serves for all of them.
"""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.polynomial import hermite_e

from tableball import memory
from tableball.blocks.gaussian.block import Gaussian
from tableball.errors import NotConverged, Refusal
from tableball.expr import algebra as a
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, constant, evaluate
from tableball.expr.terms import Term
from tableball.factors import Factor

SCORES, _WEIGHTS = hermite_e.hermegauss(5)  # exact for polynomials of degree 9
SCORE_WEIGHTS = _WEIGHTS / _WEIGHTS.sum()
FIRST_SPREAD = 0.01  # of every predictor. So small a spread gives the plain derivatives
SPREAD_DRAWS = 32  # from which a predictor's sd is found, to an eighth, which is ample
MAX_REWEIGHTINGS = 50
STEP_SHARES = 0.25 ** np.arange(8)  # of a full step, tried in turn until the density does not fall
NEAR_GAIN = 1.0  # in nats. After a step that gains less, the spreads are taken into account
SPREAD_UPDATES = 2  # the second corrects the first, and more would only chase the draws' noise
SETTLED_GAIN = 0.01  # in nats. A later step that gains less is the last
# The least curvature, over the squared slope. With less, a pseudo-observation would lie so far
# away that it drowned the others in rounding.
LEAST_CURVATURE_SHARE = 1e-8


class RowTerm(NamedTuple):
    """A log density that is a function, element by element, of an affine predictor."""

    predictor: Expr
    stand_in: Variable
    log_density: Expr  # of the stand-in


class FieldTerms(NamedTuple):
    """All the terms of a latent Gaussian field."""

    variables: tuple[Variable, ...]
    squares: list[Term]
    rows: list[RowTerm]


def squares_of(factor: Factor, variables: Set[Variable]) -> list[Term] | None:
    """Return a factor's terms in some variables, if they are Gaussian."""
    split = Gaussian.split(factor.factorised, variables, factor)
    return None if isinstance(split, Refusal) else split.taken


@dataclass(frozen=True)
class Approximation:
    """A Gaussian block that stands in for a field, and the mean at which it was fitted."""

    terms: FieldTerms
    block: Gaussian
    mean: PointDict


def approximate(terms: FieldTerms, scales: PointDict, start: Approximation | None) -> Approximation:
    """Fit the pseudo-observations at one point of the scales."""
    mean: PointDict = {v: np.zeros((*v.shape, 1)) for v in terms.variables}
    spreads: Sequence[Array] = [
        np.full((*row.predictor.shape, 1), FIRST_SPREAD) for row in terms.rows
    ]
    if start is not None:
        mean = start.mean
    size = sum(variable.size for variable in terms.variables)
    spread_updates = 0
    with np.errstate(all="ignore"):
        for _ in range(MAX_REWEIGHTINGS):
            pairs = zip(terms.rows, spreads, strict=True)
            parabolas = [_parabola(row, scales | mean, spread) for row, spread in pairs]
            block = Gaussian(terms.variables, [*terms.squares, *parabolas])
            proposed, _ = block.from_scores(scales, np.zeros((size, 1)))
            mean, gain = _line_search(terms, scales, mean, proposed, spreads)
            if gain < SETTLED_GAIN and spread_updates == SPREAD_UPDATES:
                return Approximation(terms, block, mean)
            if gain < NEAR_GAIN and spread_updates < SPREAD_UPDATES:
                spreads, spread_updates = _spreads(terms, block, scales, size), spread_updates + 1
    raise NotConverged(f"no normal fits {', '.join(v.name for v in terms.variables)}")


def _at_scores(row: RowTerm, point: PointDict, spread: Array) -> tuple[Array, Array]:
    """Return the predictor, and the log density that each element bears at each of the scores."""
    [centre] = evaluate([row.predictor], point)
    [logs] = evaluate([row.log_density], point | {row.stand_in: centre + spread * SCORES})
    padded = (1,) * (logs.ndim - centre.ndim) + centre.shape[:-1]
    shared = tuple(axis for axis, length in enumerate(padded) if length != logs.shape[axis])
    return centre[..., 0], logs.sum(axis=shared).reshape(*centre.shape[:-1], len(SCORES))


def _parabola(row: RowTerm, point: PointDict, spread: Array) -> Term:
    """Return the parabola with the mean slope and curvature, which Stein's lemma gives."""
    centre, logs = _at_scores(row, point, spread)
    slope = logs @ (SCORE_WEIGHTS * SCORES) / spread[..., 0]
    curvature = logs @ (SCORE_WEIGHTS * (1 - SCORES**2)) / spread[..., 0] ** 2
    curvature = np.maximum(curvature, LEAST_CURVATURE_SHARE * slope**2)
    if not np.isfinite(curvature).all():
        raise NotConverged("its likelihood is beyond floating point near its mode")
    vertex = centre + np.where(curvature > 0, slope / curvature, 0.0)
    return Term(constant(-curvature / 2), 2.0, a.sub(row.predictor, vertex))


def _line_search(
    terms: FieldTerms,
    scales: PointDict,
    mean: PointDict,
    proposed: PointDict,
    spreads: Sequence[Array],
) -> tuple[PointDict, float]:
    """Step towards a proposed mean while the expected log density rises. Return the gain too."""
    squares = a.plus(*(a.total(square.value()) for square in terms.squares))

    def expected(field: PointDict) -> float:
        total = float(evaluate([squares], scales | field)[0][0])
        for row, spread in zip(terms.rows, spreads, strict=True):
            total += float((_at_scores(row, scales | field, spread)[1] @ SCORE_WEIGHTS).sum())
        return total

    if not all(np.isfinite(values).all() for values in proposed.values()):
        names = ", ".join(v.name for v in terms.variables)
        raise NotConverged(f"the data do not pin down {names}, or not within rounding")
    before = expected(mean)
    for share in STEP_SHARES:
        moved = {v: mean[v] + share * (proposed[v] - mean[v]) for v in mean}
        if (gain := expected(moved) - before) >= 0:
            return moved, gain
    return mean, 0.0


def _spreads(terms: FieldTerms, block: Gaussian, scales: PointDict, size: int) -> list[Array]:
    """Return the sd of each predictor under the block, from the same few draws every time."""
    scores = np.random.default_rng(0).standard_normal((size, SPREAD_DRAWS))
    centre, draws = (block.from_scores(scales, z)[0] for z in (np.zeros((size, 1)), scores))
    spreads = []
    for row in terms.rows:
        [middle], squares = (
            evaluate([row.predictor], scales | centre),
            np.zeros((row.predictor.size, 1)),
        )
        step = max(1, memory.cells_at_once() // row.predictor.size)
        for first in range(0, SPREAD_DRAWS, step):
            some = {v: values[..., first : first + step] for v, values in draws.items()}
            gaps = flatten(evaluate([row.predictor], scales | some)[0] - middle, 1)
            squares += (gaps**2).sum(axis=1, keepdims=True)
        spread = np.sqrt(squares / SPREAD_DRAWS).reshape(middle.shape)
        spreads.append(np.where(spread > 0, spread, FIRST_SPREAD))
    return spreads
