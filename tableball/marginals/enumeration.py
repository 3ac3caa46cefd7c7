"""The distribution of an expression of discrete variables, by listing its values.

Given the outer variables, a block lists the expression's values and their probabilities. Those are
averaged over the nodes. A long sum of independent terms is convolved instead.
"""

from collections.abc import Callable
from functools import partial
from math import isinf

import numpy as np

from tableball import limits, memory
from tableball.blocks.contract import Outcomes
from tableball.errors import BudgetExceeded, NoExactSolution
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, evaluate, footprint, replace
from tableball.expr.summands import LONG, summands
from tableball.integrate.measure import Nodes
from tableball.marginals.discrete import Atoms, Discrete, merge_ties
from tableball.marginals.moment_existence import divides_by_zero
from tableball.solving.part import Part

NORMALISING_COPIES = 3  # of a variable's probabilities: the part's, the marginal's, and its values
COMPARING_COPIES = 14  # of the values, to hold two sets of atoms and search one for the other's
# The outer eighth of a count's window is near its cut-off. That is half of the edge over which the
# count's own variance has died out, so a function of it may grow faster and still be summed.
EDGE_DIVISOR = 8

type ValuesAndProbabilities = Callable[[PointDict], Array | tuple[Array, Array]]
"""Takes values of the outer variables. Its two results are each by element, outcome and point."""


def enumerated(part: Part, expr: Expr) -> Discrete:
    """Return the distribution of an expression whose variables are all discrete, in this part."""
    distribution = Discrete(partial(_atoms_with_tails, part, expr))
    atoms = distribution.atoms
    # A small one stands alone, so that it does not keep its part alive.
    return Discrete(atoms) if memory.is_slight(atoms.nbytes) else distribution


def _atoms_with_tails(part: Part, expr: Expr) -> Atoms:
    """Return the atoms, with what is known of the values that are too rare to be among them."""
    if isinstance(expr, Variable):
        return _of_variable(part, expr)
    atoms = _atoms(part, expr)
    unbounded = [v for v in expr.variables if np.isinf(v.range[:2]).any()]
    if unbounded:
        edge = max(_edge_probability(part, v) for v in unbounded)
        atoms = atoms._replace(open_ends=tuple(np.isinf(expr.range[:2])), edge_probability=edge)
    has_no_mean = divides_by_zero(part, expr)
    return atoms._replace(has_no_mean=has_no_mean) if has_no_mean.any() else atoms


def _edge_probability(part: Part, count: Variable) -> float:
    """Return the largest probability near an end at which a count was cut off."""
    probabilities = part.probabilities(count)
    width = len(part.states[count]) // EDGE_DIVISOR
    at_ends = np.array([probabilities[:, :width].max(), probabilities[:, -width:].max()])
    return at_ends[np.isinf(count.range[:2])].max()


def _atoms(part: Part, expr: Expr) -> Atoms:
    if expr.variables <= part.outer:

        def one_outcome(point: PointDict) -> tuple[Array, Array]:
            return flatten(evaluate([expr], point)[0], 1)[:, None], np.ones(1)

        return _averaged_over_nodes(part, one_outcome, footprint([expr])[0])
    if (atoms := _of_independent_sum(part, expr)) is not None:
        return atoms
    outcomes = _outcomes(part, expr)
    _check_work(part, outcomes.cost)
    return _averaged_over_nodes(part, outcomes.at, outcomes.width)


def _of_variable(part: Part, variable: Variable) -> Atoms:
    error, states, probabilities = part.error, part.states[variable], part.probabilities(variable)
    memory.make_room(NORMALISING_COPIES * probabilities.size, f"the marginal of {variable.name}")
    values = np.arange(states.start, states.stop, dtype=float)
    atoms = Atoms.normalised(values[None], probabilities, error)
    # A count's window suits its own moments, so the probability at its edge is not needed.
    open_ends = isinf(variable.range.low), isinf(variable.range.high)
    return atoms._replace(open_ends=open_ends) if any(open_ends) else atoms


def _outcomes(part: Part, expr: Expr) -> Outcomes:
    block = part.block_for(expr)
    if block is None or (outcomes := block.outcomes(expr)) is None:
        raise NoExactSolution("its distribution has no closed form")
    return outcomes


def _check_work(part: Part, cost_per_node: float) -> None:
    if (work := cost_per_node * len(part.measure.nodes(1).state)) > limits.MAX_OPERATIONS:
        raise BudgetExceeded(
            f"it needs {work:.0e} operations, and the budget is {limits.MAX_OPERATIONS:.0e}"
        )


def _averaged_over_nodes(part: Part, outcomes: ValuesAndProbabilities, width: int) -> Atoms:
    """Average over ever finer nodes until the cdf settles. A node needs `width` cells."""
    with np.errstate(all="ignore"):
        atoms, error = part.measure.refine(partial(_on_nodes, part, outcomes, width), _cdf_gap)
    if np.isnan(atoms.values).any():
        raise NoExactSolution("it is NaN in a state that is possible")
    return atoms._replace(error=error + part.truncation_error)


def _on_nodes(part: Part, outcomes: ValuesAndProbabilities, width: int, nodes: Nodes) -> Atoms:
    """Collect the values batch by batch, and merge the ties whenever they take too much room."""
    pieces: list[Array] = []
    held, limit = 0, memory.cells_at_once()
    for point, node_weights in part.batches(nodes, width):
        with memory.reserve(held, "the values so far"):
            values, weights = outcomes(point)
        values, weights = np.broadcast_arrays(values, weights * node_weights)
        if (values == values[..., :1]).all():  # the same at every node
            values, weights = values[..., 0], weights.sum(axis=-1)
        pieces.append(np.stack([values, weights]).reshape(2, len(values), -1))
        del values, weights
        held += pieces[-1].size
        if held > limit:
            pieces = [np.stack(_merge_pieces(pieces))]
            held = pieces[0].size
            limit = max(limit, 2 * held)
    return Atoms.normalised(*_merge_pieces(pieces))


def _merge_pieces(pieces: list[Array]) -> tuple[Array, Array]:
    """Join stacks of values and weights, and empty the list so that they are not held twice."""
    with memory.reserve(2 * sum(piece.size for piece in pieces), "the values of an expression"):
        joined = np.concatenate(pieces, axis=-1)
    pieces.clear()
    return merge_ties(*joined)


def _cdf_gap(coarse: Atoms, fine: Atoms) -> float:
    """Return the Kolmogorov distance, at the finer one's values."""
    with memory.reserve(COMPARING_COPIES * fine.values.size, "checking a marginal"):
        elements, x = np.indices(fine.values.shape)[0].ravel(), fine.values.ravel()
        before, after = (Discrete(atoms).tail(elements, x, False) for atoms in (coarse, fine))
        return float(np.abs(before - after).max())


def _of_independent_sum(part: Part, expr: Expr) -> Atoms | None:
    """Convolve, if `expr` is a function of one long sum of conditionally independent terms."""
    if (found := _first_long_sum(expr)) is None:
        return None
    long_sum, terms = found
    total = Variable("total", long_sum.shape, long_sum.range)
    [function] = replace([expr], {long_sum: total})
    if not function.variables <= part.outer | {total} or terms.variables <= part.outer:
        return None
    of_terms = _outcomes(part, terms)
    if not of_terms.independent():
        return None
    low, span = int(terms.range.low), int(terms.range.high - terms.range.low)
    totals = terms.size * low + np.arange(terms.size * span + 1.0)
    _check_work(part, terms.size * len(totals) * span)

    def outcomes(point: PointDict) -> tuple[Array, Array]:
        values, probabilities = of_terms.at(point)
        pmfs = [np.where(values == low + k, probabilities, 0).sum(axis=1) for k in range(span + 1)]
        given: PointDict = {key: value[..., None, :] for key, value in point.items()}
        given[total] = totals.reshape(*total.shape, -1, 1)
        return flatten(evaluate([function], given, batch=2)[0], 2), _convolved(pmfs)

    return _averaged_over_nodes(part, outcomes, max(of_terms.width, len(totals)))


def _first_long_sum(expr: Expr) -> tuple[Expr, Expr] | None:
    """Return the first scalar sum of many whole numbers, and its terms, if those are bounded."""
    for step in ancestry([expr]):
        terms = summands(step) if step.variables and step.size == 1 else None
        if terms is not None and terms.size > LONG:
            return (step, terms) if np.isfinite(terms.range[:2]).all() else None
    return None


def _convolved(pmfs: list[Array]) -> Array:
    """Return the pmf of a sum by total and point, from the terms' by value, term and point."""
    terms, points = pmfs[0].shape
    pmf = np.ones((1, points))
    for term in range(terms):
        previous, pmf = pmf, np.zeros((len(pmf) + len(pmfs) - 1, points))
        for shift, probabilities in enumerate(pmfs):
            pmf[shift : shift + len(previous)] += previous * probabilities[term]
    return pmf
