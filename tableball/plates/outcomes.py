"""The distribution of an expression of a plate's discrete variables, given the outer variables."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tableball.blocks.contract import Outcomes
from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, batch_of
from tableball.plates.cohort import Cohort, on_one_axis
from tableball.plates.grid import Errors, Grid, worst_of
from tableball.plates.integrals import Integrals, Refinement


def outcomes_in(
    pieces: Sequence[Integrals], refinement: Callable[[Integrals], Refinement], size: int
) -> Outcomes:
    """Return the outcomes of a query of `size` elements, which some cohorts share among them."""
    given_nodes = [_given_nodes(integrals.cohort) for integrals in pieces]

    def at(point: PointDict) -> Array:
        count, found = batch_of(point), []
        for integrals, inner in zip(pieces, given_nodes, strict=True):
            judge = partial(_averaged, integrals.cohort, inner)
            for points, judged, *_ in integrals.settled(point, count, judge, refinement(integrals)):
                found.append((integrals.cohort.query_places, points, np.stack(judged)))
        most = max(both.shape[-1] for *_, both in found)
        result = np.zeros((2, size, count, most))
        for places, points, both in found:  # an element with fewer outcomes repeats its first
            result[0, places[:, None], points] = both[0, ..., :1]
            result[:, places[:, None], points, : both.shape[-1]] = both
        return result.swapaxes(2, 3)

    pairs = list(zip(pieces, given_nodes, strict=True))
    cost = sum(integrals.first_rule.size * inner.cost for integrals, inner in pairs)
    return Outcomes(at, lambda: False, sum(inner.width for inner in given_nodes), cost)


def _given_nodes(cohort: Cohort) -> Outcomes:
    [query] = cohort.queries
    block = cohort.block_for(query)
    if block is None or (outcomes := block.outcomes(query)) is None:
        raise NoExactSolution("its distribution has no closed form")
    return outcomes


def _averaged(cohort: Cohort, inner: Outcomes, grid: Grid) -> tuple[list[Array], Errors]:
    """Return the values and their probabilities, by element, point and outcome."""
    values, probabilities, gaps = [], [], []
    for some, given, u in cohort.tiles(grid.given, grid.u):
        own, chances = on_one_axis(inner.at, cohort.at(given, u)[0], u.shape[-2:])
        weights = grid.weights[cohort.query_members, some]
        values.append(own[..., 0].swapaxes(1, 2))
        terms = np.where(weights[:, None] > 0, chances, 0.0) * weights[:, None]
        probabilities.append(terms.sum(axis=-1).swapaxes(1, 2))
        gaps.append(np.abs(terms @ grid.rule.excess).max(axis=(0, 1)))
    own_errors = grid.errors._replace(roughness=np.concatenate(gaps)[None])
    return [np.hstack(values), np.hstack(probabilities)], worst_of(grid.errors, own_errors)
