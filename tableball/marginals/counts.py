"""The distribution of an expression of discrete variables."""

from collections.abc import Callable
from copy import copy
from math import isinf
from typing import Any

import numpy as np

from tableball import limits, memory
from tableball.blocks.contract import Outcomes
from tableball.blocks.tables.running_sums import LONG, summands
from tableball.errors import BudgetExceeded, NoExactSolution
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, evaluate, footprint, replace
from tableball.integrate.measure import Nodes
from tableball.marginals.atoms import Atoms, merged
from tableball.marginals.distribution import Distribution
from tableball.solving.part import Part

COMPARING_COPIES = 14  # of the values, to hold two laws and search one for those of the other


def counted(part: Part, expr: Expr) -> Distribution:
    """Return the law of an expression whose variables are all discrete, and in this part."""
    law = Counted(part, expr)
    # A small law stands alone, so that its part need not be kept.
    return atoms if memory.is_slight((atoms := law.atoms).nbytes) else law


class Counted(Distribution):
    """Atoms that are found again if they had to give up their memory."""

    discrete = True

    def __init__(self, part: Part, expr: Expr) -> None:
        self._part, self._expr = part, expr

    def __reduce__(self) -> tuple[Any, ...]:
        return copy, (self.atoms,)  # the atoms can be pickled, and the part cannot

    @memory.kept
    def atoms(self) -> Atoms:
        """Return the values and their probabilities."""
        return _with_open_ends(self._part, self._expr)

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return self.atoms.accuracy(elements)

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        return self.atoms.moments(elements)

    def support(self, elements: Array) -> Array:
        """Return the least and greatest values."""
        return self.atoms.support(elements)

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        return self.atoms.tail(elements, x, upper)

    def density(self, elements: Array, x: Array) -> Array:
        """Return the probability of each value."""
        return self.atoms.density(elements, x)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return self.atoms.ppf(elements, q)

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        return self.atoms.entropy(elements)


def _with_open_ends(part: Part, expr: Expr) -> Atoms:
    law = _counted(part, expr)
    for variable in expr.variables:
        if any(open_ends := [*map(isinf, variable.range[:2])]):
            law.open_ends = tuple(np.isinf(expr.range[:2]))
            if variable is not expr:
                chances, eighth = part.probabilities(variable), len(part.states[variable]) // 8
                edges = np.array([chances[:, :eighth].max(), chances[:, -eighth:].max()])
                law.faint = max(law.faint, edges[open_ends].max())
    return law


def _counted(part: Part, expr: Expr) -> Atoms:
    error = part.error
    if isinstance(expr, Variable):
        states, chances = part.states[expr], part.probabilities(expr)
        with memory.reserve(3 * chances.size, f"the marginal of {expr.name}"):
            return Atoms(np.arange(states.start, states.stop, dtype=float)[None], chances, error)
    if expr.variables <= part.outer:
        return _over_nodes(
            part,
            footprint([expr])[0],
            lambda point: (flatten(evaluate([expr], point)[0], 1)[:, None], np.ones(1)),
        )
    if (law := _of_independent_sum(part, expr)) is not None:
        return law
    outcomes = _outcomes(part, expr)
    _check_work(part, outcomes.cost)
    return _over_nodes(part, outcomes.width, outcomes.at)


def _outcomes(part: Part, expr: Expr) -> Outcomes:
    block = part.block_for(expr)
    if block is None or (outcomes := block.outcomes(expr)) is None:
        raise NoExactSolution("its distribution has no closed form")
    return outcomes


def _check_work(part: Part, cost: float) -> None:
    if (work := cost * len(part.measure.nodes(1).state)) > limits.MAX_OPERATIONS:
        raise BudgetExceeded(
            f"it needs {work:.0e} operations, and the budget is {limits.MAX_OPERATIONS:.0e}"
        )


def _over_nodes(
    part: Part, width: int, outcomes: Callable[[PointDict], Array | tuple[Array, Array]]
) -> Atoms:
    """Mix values and their probabilities, each by element, outcome and point, over the nodes."""

    def at(nodes: Nodes) -> Atoms:
        pieces: list[Array] = []
        held, limit = 0, memory.cells_at_once()
        for point, weights in part.batches(nodes, width):
            with memory.reserve(held, "the values so far"):
                values, chances = outcomes(point)
            values, chances = np.broadcast_arrays(values, chances * weights)
            if (values == values[..., :1]).all():
                values, chances = values[..., 0], chances.sum(axis=-1)
            pieces.append(np.stack([values, chances]).reshape(2, len(values), -1))
            del values, chances
            if (held := held + pieces[-1].size) > limit:  # most values tend to be repeats
                pieces = [np.stack(_merged(pieces))]
                held = pieces[0].size
                limit = max(limit, 2 * held)
        return Atoms(*_merged(pieces))

    def gap(first: Atoms, second: Atoms) -> float:
        with memory.reserve(COMPARING_COPIES * second.values.size, "checking a marginal"):
            query = np.indices(second.values.shape)[0].ravel(), second.values.ravel(), False
            return float(np.abs(first.tail(*query) - second.tail(*query)).max())

    with np.errstate(all="ignore"):
        law, error = part.measure.refine(at, gap)
    if np.isnan(law.values).any():
        raise NoExactSolution("it is NaN in a state that is possible")
    law.error = error + part.truncation_error
    return law


def _merged(pieces: list[Array]) -> tuple[Array, Array]:
    """Join stacks of values and chances, and empty the list so that they are not held twice."""
    with memory.reserve(2 * sum(piece.size for piece in pieces), "the values of an expression"):
        joined = np.concatenate(pieces, axis=-1)
    pieces.clear()
    return merged(*joined)


def _of_independent_sum(part: Part, expr: Expr) -> Atoms | None:
    """Convolve, where `expr` is a function of one long sum of conditionally independent terms."""
    sums = (
        (step, summands(step)) for step in ancestry([expr]) if step.variables and step.size == 1
    )
    step, terms = next(((s, t) for s, t in sums if t is not None and t.size > LONG), (None, None))
    if step is None or terms is None or not np.isfinite(terms.range[:2]).all():
        return None
    total = Variable("total", step.shape, step.range)
    [function] = replace([expr], {step: total})
    if not function.variables <= part.outer | {total} or terms.variables <= part.outer:
        return None
    tables = _outcomes(part, terms)
    if not tables.independent():
        return None
    low, span = int(terms.range.low), int(terms.range.high - terms.range.low)
    totals = terms.size * low + np.arange(terms.size * span + 1.0)
    _check_work(part, terms.size * len(totals) * span)

    def outcomes(point: PointDict) -> tuple[Array, Array]:
        values, chances = tables.at(point)
        each = [np.where(values == low + k, chances, 0).sum(axis=1) for k in range(span + 1)]
        law = np.ones((1, chances.shape[-1]))
        for term in range(terms.size):
            previous, law = law, np.zeros((len(law) + span, law.shape[1]))
            for k in range(span + 1):
                law[k : k + len(previous)] += previous * each[k][term]
        given: PointDict = {key: value[..., None, :] for key, value in point.items()}
        given[total] = totals.reshape(*total.shape, -1, 1)
        return flatten(evaluate([function], given, batch=2)[0], 2), law

    return _over_nodes(part, max(tables.width, len(totals)), outcomes)
