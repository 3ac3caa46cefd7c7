"""The marginal of an unobserved count, such as a prediction, from the nodes of its parents.

The probability of each value is the posterior mean of its probability given the parents. The nodes
of a plate or of the quadrature give that mean, so the count need not be put back into the model.
"""

from functools import partial

import numpy as np

from tableball import allowance, limits, memory
from tableball.errors import BudgetExceeded, NotConverged, Refusal, attempt
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import POINTWISE, Array, flatten
from tableball.expr.nodes import (
    Expr,
    Variable,
    ancestry,
    batch_of,
    constant,
    evaluate,
    fold,
    footprint,
)
from tableball.integrate.measure import Nodes
from tableball.marginals.augmentation import abrupt_in
from tableball.marginals.discrete import Atoms, Discrete
from tableball.plates.cohort import Cohort, cohorts_of
from tableball.plates.grid import Errors, Grid, worst_of
from tableball.plates.integrals import Refinement
from tableball.solving.part import Part
from tableball.solving.solution import Solution

FIRST_VALUES = 64  # of a count's window, which doubles until it holds all that matters
MISSING_MASS = 1e-9  # that a window may leave out
EDGE_SQUARE = 1e-11  # the most that a value in the window's last quarter may add to the variance
MAX_NODE_VALUES = 2e8  # probabilities times outer nodes, which take a second or two
MOST_NODES = 2_000  # of a group's rule


def new_count(solution: Solution, leaf: Variable) -> Discrete | None:
    """Return a leaf's marginal, if each element's parents are outer, or few integrated groups."""
    log_density, (low, high, *_) = solution.leaves[leaf].log_density, leaf.range
    parts, restored = solution.sources_of(log_density.variables - {leaf})
    if len(parts) != 1 or restored or not np.isfinite(low):
        return None
    [part] = parts
    is_outer = leaf.size > 1 and log_density.variables - {leaf} <= set(part.roles.integrated)
    if not is_outer and part.plate is None:
        return None
    mean_of = _mean_on_nodes if is_outer else _mean_on_plate
    steps = (x for x in ancestry([log_density]) if leaf in x.variables and x is not leaf)
    if log_density.shape != leaf.shape or not all(x.op in POINTWISE for x in steps):
        return None
    count = FIRST_VALUES
    while True:
        values = np.arange(low, min(low + count, high + 1))
        if (found := mean_of(part, _probabilities(log_density, leaf, values))) is None:
            return None
        table = found[0].reshape(len(values), leaf.size).T
        atoms = Atoms.normalised(values[None], table, found[1])
        if values[-1] == high:
            return Discrete(atoms)
        edge = table[:, -len(values) // 4 :].max()
        if table.sum(axis=1).min() > 1 - MISSING_MASS and edge * count**2 < EDGE_SQUARE:
            return Discrete(atoms._replace(open_ends=(False, True), edge_probability=edge))
        count *= 2


def _probabilities(log_density: Expr, leaf: Variable, values: Array) -> Expr:
    """Return the probabilities given the parents, with the values on a new first axis."""

    def widened(step: Expr, args: list[Expr]) -> Expr:
        return a.apply(step.op, *args, data=step.data) if leaf in step.variables else step

    column = constant(values.reshape(-1, *[1] * len(leaf.shape)))
    [logs] = fold([log_density], widened, {leaf: column})
    return layout.broadcast(a.apply("exp", logs), (len(values), *leaf.shape))


def _mean_on_nodes(part: Part, chances: Expr) -> tuple[Array, float] | None:
    """Return the posterior means of some probabilities and their error, if they are few and smooth.

    Otherwise the count is better solved for, with a window and nodes of its own.
    """
    measure, width = part.measure, footprint([chances])[0]
    values = chances.size * len(measure.nodes(1).state)
    if values > MAX_NODE_VALUES or not memory.fits(memory.WORKING_ARRAYS * width):
        return None
    if abrupt_in(part, chances.args[0] if chances.op == "exp" else chances):
        return None
    allowance.foresee(footprint([chances])[1] * len(measure.nodes(1).state))

    def on(nodes: Nodes) -> Array:
        batches = part.batches(nodes, width)
        return sum((flatten(evaluate([chances], x)[0], 1) @ w for x, w in batches), np.zeros(1))

    outcome = attempt(measure.refine, on, lambda x, y: float(np.abs(x - y).max()))
    if isinstance(outcome, Refusal) or not np.isfinite(outcome[0]).all():
        return None
    return outcome[0], outcome[1] + part.error


def _mean_on_plate(part: Part, chances: Expr) -> tuple[Array, float] | None:
    """Return the posterior means of some probabilities, and their error."""
    plate, measure = part.plate, part.measure
    assert plate is not None
    if part.block_for(chances) is not plate:
        return None
    groups = plate.groups_for([chances])
    if groups is None or not chances.variables.isdisjoint(groups.eliminated):
        return None
    pieces = [plate.integrals_of(groups, own) for own in cohorts_of(groups, groups.queried)]
    cost = sum(len(x.cohort.query_places) * x.first_rule.size for x in pieces)
    if cost * len(measure.nodes(1).state) > limits.MAX_MOMENT_VALUES:
        raise BudgetExceeded(f"it would take {chances.size:,} probabilities at every node")
    refinement = Refinement(plate.tolerance, MOST_NODES)

    def on(nodes: Nodes) -> tuple[Array, float]:
        means, error = np.zeros(chances.size), 0.0
        for point, weights in part.batches(nodes, cost):
            for integrals in pieces:
                judge = partial(_judged, integrals.cohort)
                for some, [own], errors, _ in integrals.settled(
                    point, batch_of(point), judge, refinement
                ):
                    means[integrals.cohort.query_places] += own @ weights[some]
                    error += float(np.fmin(errors, 1) @ weights[some])
        return means / nodes.weights.sum(), error

    with np.errstate(all="ignore"):
        (means, error), gap = measure.refine(on, lambda x, y: float(np.abs(x[0] - y[0]).max()))
    if not (np.isfinite(means).all() and error <= limits.COARSE_TOLERANCE):
        raise NotConverged("its probabilities are too rough a function of its group's effect")
    return means, error + gap


def _judged(cohort: Cohort, grid: Grid) -> tuple[list[Array], Errors]:
    """Return the mean of each probability by point, and what the coarser rule makes of it."""
    [chances] = cohort.evaluate(cohort.queries, grid.given, grid.u)
    weights = grid.weights[cohort.query_members]
    terms = np.where(weights > 0, weights * chances, 0.0)
    own = grid.errors._replace(roughness=terms @ grid.rule.excess)
    return [terms.sum(axis=-1)], worst_of(grid.errors, own)
