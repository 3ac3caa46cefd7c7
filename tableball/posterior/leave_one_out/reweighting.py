"""Leave folds out exactly within their block, and reweight only the outer points.

The mass without a fold, over the mass with it, is the posterior mean of the same ratio given the
outer variables (Gelfand, Dey and Chang 1992, "Model determination using predictive distributions").
A figure is kept only if its measured error is within the tolerance. Any other is NaN.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from tableball.blocks.folds import CHANGES, TWICE_TOLERANCE, Folds, LogRatios
from tableball.errors import Refusal, attempt
from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, evaluate
from tableball.integrate.importance.measure import SampledMeasure
from tableball.integrate.importance.sobol import REPLICATES, standard_error
from tableball.integrate.importance.weights import tail_refusal
from tableball.integrate.measure import Nodes
from tableball.planning.part_plan import PartPlan
from tableball.posterior.leave_one_out.hidden_mass import may_hide_mass
from tableball.solving.part import Part
from tableball.solving.solution import Solution

# In log weight. Lighter nodes are skipped, and those just above them count as fringe.
LIGHTEST_NODE, FRINGE_NODE = -36.0, -30.0
UNKNOWN_RATIO = 1e3  # times the mean ratio, which a node whose own is unknown is charged as error
FINEST_LEVEL = 3
FEW_FOLDS = 2  # which are quicker to solve again for than to take more points for
STEADY_SPREAD = 0.5  # the sd over the mean, of ratios that are too even to have a heavy tail
MAX_SPREAD = 1.0  # past which their mean may lie where no random point falls, whatever its error
WIDTH_PER_ROW = 4  # cells at a point


class Ratios(NamedTuple):
    """The logs of the factors by which the evidence grows and their errors, by change and fold."""

    logs: Array
    errors: Array

    @classmethod
    def unknown(cls, count: int) -> "Ratios":
        """Return NaN for so many folds."""
        return cls(*np.full((2, len(CHANGES), count), np.nan))

    def otherwise(self, others: "Ratios") -> "Ratios":
        """Fill in the unknown ones."""
        return Ratios(*np.where(np.isnan(self.logs), others, self))


class _Means(NamedTuple):
    """The mean ratios on some nodes, by change and fold, with what shows how good they are."""

    logs: Array
    shares: Array  # of each mean that lies in each of some sets of nodes, along the last axis
    spreads: Array  # the sd of the ratios over their mean
    doubts: Array  # the error from nodes where the ratio is unknown


def reweighted(solution: Solution, folds: Folds) -> Ratios:
    """Return the ratios that can be had accurately without solving again."""
    rows, found = folds.log_densities, Ratios.unknown(folds.count)
    if not rows.variables:
        return Ratios(CHANGES[..., 0] * folds.totals.data, np.zeros_like(found.errors))
    part, *others = solution.sources_of(rows.variables)[0]
    if others or part.roles.unbounded_counts:  # a count's window may be too short without a fold
        return found
    with np.errstate(all="ignore"):
        for log_ratios in _methods(part, folds):
            outcome = attempt(_Reweighting(part, folds, log_ratios).accurate_ratios)
            found = found if isinstance(outcome, Refusal) else found.otherwise(outcome)
            if not np.isnan(found.logs).any():
                break
    return found


def _methods(part: Part, folds: Folds) -> Iterator[LogRatios]:
    """Yield the ways to find the ratios given the outer variables, the quickest first."""
    block = part.block_for(folds.log_densities)
    if folds.log_densities.variables <= part.outer:
        totals = folds.totals
        yield lambda point: CHANGES * evaluate([totals], point)[0]
        if part.sampled and part.plate is None:
            yield from _by_plate(part, folds)
    elif block is not None and callable(log_ratios := attempt(block.log_ratios, folds)):
        yield log_ratios


def _by_plate(part: Part, folds: Folds) -> Iterator[LogRatios]:
    """Integrate each group's own effect after all, though it was sampled with the rest."""
    sampling = part.roles.sampling
    assert sampling is not None
    plan = PartPlan.of(part.factors).with_plate()
    if plan is None or plan.plate is None or not plan.plate.shared <= part.outer:
        return
    shared, collapse = plan.plate.shared, attempt(lambda: plan.by_importance(sampling).collapse)
    if not isinstance(collapse, Refusal) and callable(
        log_ratios := attempt(collapse.blocks[-1].log_ratios, folds)
    ):
        yield lambda point: log_ratios({v: point[v] for v in shared})


class _Reweighting:
    """The posterior means of a part's ratios."""

    def __init__(self, part: Part, folds: Folds, log_ratios: LogRatios) -> None:
        self._part, self._folds, self._log_ratios = part, folds, log_ratios
        self._step = part.measure.batch_size(WIDTH_PER_ROW * len(folds.labels))

    def accurate_ratios(self) -> Ratios:
        """Return the ratios whose errors are within the tolerance, and NaN for the others."""
        part = self._part
        means, errors = self._sampled(part.sampled) if part.sampled else self._by_quadrature()
        is_good = errors <= self._tolerances
        is_good[0] &= ~may_hide_mass(
            part, self._folds, self._left_out, means.logs[0], means.spreads[0]
        )
        errors += sum(part.block_errors.values())
        return Ratios(*np.where(is_good, [means.logs, errors], np.nan))

    @property
    def _tolerances(self) -> Array:
        sampling = self._part.roles.sampling
        own = sampling.tolerance if sampling else self._part.measure.target.tolerance
        return np.array([[own], [max(own, TWICE_TOLERANCE)]])

    def _left_out(self, point: PointDict) -> Array:
        return self._log_ratios(point)[0]

    def _at(self, nodes: Nodes, which: Array) -> Iterator[tuple[Array, Array]]:
        """Yield the numbers of a few of the nodes at a time, and the log ratios there."""
        for some in np.split(which, range(self._step, len(which), self._step)):
            logs = self._log_ratios(self._part.point(nodes.u[:, some], nodes.state[some]))
            yield some, np.broadcast_to(logs, (*logs.shape[:2], len(some)))

    def _means(self, nodes: Nodes, which: Array, sets: Array) -> _Means:
        """Average over some nodes, of which `sets` has a column to mark each set."""
        weights = nodes.weights / nodes.weights[which].sum()
        columns = weights[:, None] * np.column_stack([np.ones(len(weights)), sets])
        shift, sums, squares, unknown = None, np.zeros(1), np.zeros(1), np.zeros(1)
        for some, logs in self._at(nodes, which[np.argsort(-weights[which], kind="stable")]):
            shift = np.nan_to_num(logs[..., :1]) if shift is None else shift
            ratios = np.exp(logs - shift).reshape(-1, len(some))
            if (is_unknown := np.isnan(ratios)).any():
                unknown, ratios[is_unknown] = unknown + is_unknown @ weights[some], 0.0
            sums = sums + ratios @ columns[some]
            squares = squares + np.square(ratios, out=ratios) @ weights[some]
        assert shift is not None
        shape, totals = shift.shape[:2], sums[:, 0]
        return _Means(
            shift[..., 0] + np.log(totals).reshape(shape),
            (sums[:, 1:] / sums[:, :1]).reshape(*shape, -1),
            np.sqrt(np.abs(squares / totals**2 - 1)).reshape(shape),
            UNKNOWN_RATIO * np.broadcast_to(unknown, totals.shape).reshape(shape),
        )

    def _on_level(self, level: int) -> _Means:
        nodes, has_axes = self._part.measure.nodes(level), bool(self._part.measure.axes)
        which = np.flatnonzero(nodes.log_weights > (LIGHTEST_NODE if has_axes else -np.inf))
        return self._means(
            nodes, which, nodes.fringe | has_axes & (nodes.log_weights < FRINGE_NODE)
        )

    def _by_quadrature(self) -> tuple[_Means, Array]:
        """Refine until two rules agree. The fringe's share bounds what lies beyond the nodes."""
        means = self._on_level(0)
        if not self._part.measure.axes:
            return means, np.where(means.doubts > 0, np.inf, 0 * means.logs)
        errors = np.full(means.logs.shape, np.inf)
        for level in range(1, FINEST_LEVEL + 1):
            if isinstance(finer := attempt(self._on_level, level), Refusal):
                break
            gaps, means = np.abs(finer.logs - means.logs), finer
            beyond = means.shares[..., 0] + means.doubts
            errors = gaps + beyond
            if ((errors > self._tolerances) & (beyond < self._tolerances)).sum() <= FEW_FOLDS:
                break
        return means, errors

    def _sampled(self, measure: SampledMeasure) -> tuple[_Means, Array]:
        """Take ever more of the weighted points, until the replicates agree."""
        nodes = measure.nodes(1)
        replicates = nodes.group[:, None] == np.arange(REPLICATES)
        size = measure.first_points if measure.states == 1 else len(nodes.state)
        while True:
            which = np.arange(min(size, len(nodes.state)))
            means, weights = self._means(nodes, which, replicates), nodes.weights[which]
            errors = standard_error(means.shares - weights @ replicates[which] / weights.sum())
            errors += means.doubts + measure.bias * means.spreads
            errors[~(means.spreads <= MAX_SPREAD)] = np.inf
            # Solving again is so dear that any hope of more points is worth taking.
            at_best = errors * len(which) / len(nodes.state)
            if not ((errors > self._tolerances) & (at_best <= self._tolerances)).any():
                break
            size *= 4
        suspects = (means.spreads > STEADY_SPREAD) & (errors <= self._tolerances)
        if suspects.any():
            terms = np.hstack([logs[suspects] for _, logs in self._at(nodes, which)])
            terms = np.where(np.isnan(terms), -np.inf, terms + nodes.log_weights[which])
            errors[suspects] += [0 if tail_refusal(own) is None else np.inf for own in terms]
        return means, errors
