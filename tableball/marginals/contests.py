"""The greatest of an expression's elements along an axis, wherever quadrature can find it.

That needs arms that are independent, either outright or given the outer variables. Two arms that
are jointly normal will also do, since only their difference matters.
"""

from collections.abc import Callable, Set
from typing import NamedTuple

import numpy as np

from tableball import limits
from tableball.blocks.contract import Conditional
from tableball.blocks.gaussian.normal import NORMAL
from tableball.blocks.independent_sets import independent_sets
from tableball.errors import NoExactSolution, NotConverged
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, batch_of, in_order
from tableball.integrate.measure import Nodes
from tableball.marginals.augmentation import abrupt_in
from tableball.marginals.comparisons import closed_form_given_outer
from tableball.marginals.distribution import Distribution
from tableball.marginals.given_outer import at_each_point, averaged, point_by_point
from tableball.marginals.greatest import Standings, standings
from tableball.marginals.pair_forms import form_of
from tableball.marginals.plate_arms import arms_at_nodes, plate_query
from tableball.marginals.plates.query import PlateQuery
from tableball.marginals.step_functions import is_discrete
from tableball.planning.parts import variables_of
from tableball.solving.part import Part
from tableball.solving.solution import Solution

MAX_NUMERICAL_ARMS = 64  # that have no closed form, and so may each need an integral of their own
MAX_ERROR = 10 * limits.COARSE_TOLERANCE  # of a probability. Past it, draws would do as well

type ArmsAt = Callable[[PointDict], Distribution]


def contests_along(expr: Expr, axis: int) -> Array:
    """Return the flat positions of an expression's elements, in a row for each contest."""
    return np.moveaxis(layout.positions(expr.shape), axis, -1).reshape(-1, expr.shape[axis])


def standings_of(
    solution: Solution, marginal_of: Callable[[Expr], Distribution], expr: Expr, contests: Array
) -> Standings:
    """Return the figures for each element in its own contest, in the expression's flat order."""
    if is_discrete(expr) or solution.is_sampled(expr.variables):
        raise NoExactSolution("its elements have no exact densities")
    arms = layout.gather(expr, contests)
    parts, _ = solution.sources_of(expr.variables)
    part = solution.part_with(expr.variables) if len(parts) <= 1 else None
    if part is not None and (given := _independent_given_outer(solution, part, arms)):
        found = _in_closed_form(part, given, arms)
    elif arms.size <= MAX_NUMERICAL_ARMS and _are_unlinked(solution, arms, frozenset()):
        found = standings(marginal_of(expr), contests)
    elif part and (query := plate_query(part, arms)) and _are_unlinked(solution, arms, part.outer):
        found = _on_plate(query)
    else:
        raise NoExactSolution("which element is the greatest depends on them all jointly")
    if not found.probability_error.max() <= MAX_ERROR:
        raise NotConverged("its densities are too sharp, or it takes some exact values")
    order = np.argsort(contests.ravel())
    return Standings(*(figure.ravel()[order] for figure in found))


def _independent_given_outer(solution: Solution, part: Part, arms: Expr) -> ArmsAt | None:
    """Return independent arms at any points. They may stand in for others that stand alike."""
    given = None if abrupt_in(part, arms) else closed_form_given_outer(part, arms)
    block = part.block_for(arms)
    if given is None or block is None:
        return None
    form = form_of(arms)
    picked = block.conditional(form.first.expr) if form and not form.second else None
    if (picked and picked.independent) or _are_unlinked(solution, arms, part.outer):
        return given
    if arms.shape[1] != 2:
        return None
    lead = block.conditional(a.sub(layout.take(arms, np.s_[:, 0]), layout.take(arms, np.s_[:, 1])))
    if lead is None or lead.family is not NORMAL:
        return None

    def halves(point: PointDict) -> Array:
        """Return two independent normals with the same difference as the two arms."""
        mean, sd = lead.arguments(point)
        both = np.stack([[mean, sd / np.sqrt(2)], [0 * mean, sd / np.sqrt(2)]], axis=2)
        return both.reshape(2, arms.size, -1)

    return lambda point: at_each_point(Conditional(NORMAL, halves, True), arms.size, point)


def _are_unlinked(solution: Solution, arms: Expr, given: Set[Variable]) -> bool:
    """Say whether no chain of factors joins two arms of a row, but through the given variables."""
    factors = solution.factors_around(arms.variables)
    variables = in_order(set(variables_of(factors)) - given)
    if any(variable.simplex for variable in variables):  # whose elements no factor need join
        return False
    densities = [f.log_density for f in factors if not f.variables <= given]
    *_, of_arms = independent_sets(variables, [*densities, arms]).of_rows
    return bool(np.diff(np.sort(of_arms.reshape(arms.shape))).all())


def _by_node(each: Distribution, nodes: int, arms: Expr) -> Array:
    """Return the standings by figure, node and arm, from the arms at one node after another."""
    contests = np.arange(nodes * arms.size).reshape(-1, arms.shape[1])
    return np.reshape(standings(each, contests), (len(Standings._fields), nodes, arms.size))


def _in_closed_form(part: Part, given: ArmsAt, arms: Expr) -> Standings:
    def figures(point: PointDict) -> Array:
        return _by_node(given(point), batch_of(point), arms)

    return _averaged_standings(part, point_by_point(part, figures, arms.size), arms)


def _on_plate(query: PlateQuery) -> Standings:
    def weighted_sum(nodes: Nodes) -> Array:
        each, weights = arms_at_nodes(query, nodes)
        return weights @ _by_node(each, len(weights), query.expr)

    return _averaged_standings(query.part, weighted_sum, query.expr, query.tolerance)


def _averaged_standings(
    part: Part, weighted_sum: Callable[[Nodes], Array], arms: Expr, tolerance: float = 0.0
) -> Standings:
    def by_contest(found: Array) -> tuple[Standings, Array]:
        """Return the figures, and each contest's largest loss, which is the unit of its losses."""
        own = Standings(*found.reshape(4, *arms.shape))
        return own, own.expected_loss.max(axis=1, keepdims=True)

    def gap(coarse: Array, fine: Array) -> float:
        (old, _), (new, unit) = by_contest(coarse), by_contest(fine)
        of_losses = np.nan_to_num((old.expected_loss - new.expected_loss) / unit)
        return float(np.abs([old.probability - new.probability, of_losses]).max())

    mean, error = averaged(part, weighted_sum, arms.size, gap, tolerance)
    found, unit = by_contest(mean)
    return found._replace(
        probability_error=found.probability_error + error,
        expected_loss_error=found.expected_loss_error + error * np.nan_to_num(unit),
    )


class Victory(NamedTuple):
    """The events that some elements of an array are the greatest in their contests."""

    array: Expr
    contests: Array
    places: Array


def as_victory(event: Expr) -> Victory | None:
    """Recognise x == x.max(axis), x >= x.max(axis) and x == x.min(axis), for any part of x."""
    if event.op not in ("eq", "ge"):
        return None
    for side, top in [event.args, event.args[::-1]][: 2 if event.op == "eq" else 1]:
        top, which = _source(top, event)
        if event.op == "eq" and top.op == "mul" and a.equals(top.args[0], -1):
            side, top = a.neg(side), top.args[1]  # the minimum is minus the maximum of minus x
        if top.op != "max" or len(top.data) != 1 or is_discrete(top):
            continue
        [array], contests = top.args, contests_along(top.args[0], top.data[0])
        (source, picked), (own_source, every) = _source(side, event), _source(array, array)
        if source is own_source and event.size * contests.shape[1] <= limits.MAX_LINKS:
            is_picked = every[contests[which]] == picked[:, None]
            if is_picked.any(axis=1).all():
                return Victory(array, contests, contests[which, is_picked.argmax(axis=1)])
    return None


def _source(x: Expr, like: Expr) -> tuple[Expr, Array]:
    """Return what an expression picks its elements from, and their places, spread to a shape."""
    source, places = (x.args[0], x.data) if x.op == "gather" else (x, layout.positions(x.shape))
    return source, np.broadcast_to(places, like.shape).ravel()
