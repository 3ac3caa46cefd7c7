"""Solve many data sets of one shape together, having read and planned the model once.

The model is read with a variable in place of each array of data. All its free variables then make
a plate, and each data set is one of the plate's outer points. The stack answers only where its
rules reach their tolerance. It never says why they do not: that is left to a solve of one data set.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from math import ceil, inf

import numpy as np

from tableball.each.data_sets import DataSets, some_of
from tableball.each.results import ERROR, EVIDENCE, EVIDENCE_ERROR, Figures
from tableball.errors import BudgetExceeded, NoExactSolution
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import PointDict, Shape, Variable, ancestry, evaluate
from tableball.expr.ranges import Range
from tableball.graph.other_data import read_with
from tableball.graph.snapshot import Snapshot
from tableball.marginals.plates.by_point import PointwisePlate
from tableball.planning.whole_plate import whole_plate

LEAST_STACK = 2  # data sets. Planning a stack costs about as much as solving one alone
# A property of the data, such as having no negative value, may be what gives a closed form.
# If this share of the data sets have it, the others are set aside so as not to take it away.
USUAL_SHARE = 0.9
# For one data set, on the first rules. Past this a solve of its own is as quick, since that
# compresses the rows, and keeps only the nodes that matter.
MAX_OPERATIONS = 2e6


class Unread(Variable):
    """An array of data, whose values are not looked at until the plan is made."""

    __slots__ = ()

    def __init__(self, name: str, shape: Shape, bounds: Range) -> None:
        super().__init__(name, shape, bounds)
        self.range = bounds  # unlike a continuous variable, it may well be exactly zero


class Stack:
    """The plan for any data sets that have these shapes and lie in these ranges."""

    def __init__(self, snapshot: Snapshot, data: Mapping[str, Unread]) -> None:
        self._data, reading = data, read_with(snapshot, data)
        factors = [*reading.priors, *reading.likelihoods]
        plate = whole_plate(factors)
        steps = ancestry(factor.log_density for factor in factors)
        self._of_data = [x for x in steps if x.variables and x.variables <= set(data.values())]
        self._rest = a.joint(factor.log_density for factor in plate.remainder)
        self._is_proper = not any(prior.kind == "improper" for prior in reading.priors)

        # Variables with marginals of one form are summarised together, on the same grids.
        self._values = {name: reading.value_of(name) for name in snapshot.free}
        alike: dict[Hashable, list[str]] = defaultdict(list)
        for name, value in self._values.items():
            if value.variables.isdisjoint(plate.groups.variables):
                raise NoExactSolution(f"{name} is a constant")
            kinds = frozenset(plate.groups.eliminated.get(v) for v in value.variables)
            alike[kinds if value.range[:2] == (-inf, inf) else name].append(name)
        self._names = list(alike.values())
        exprs = [layout.concat(self._values[name] for name in names) for names in self._names]
        self._plate = PointwisePlate(plate, exprs)
        self.most_data_sets = self._plate.most_points
        if plate.groups.dimensions.any() and self._plate.cost > MAX_OPERATIONS:
            raise BudgetExceeded("a stack would be no quicker")

    def solve(self, data_sets: DataSets, ci_prob: float) -> tuple[Array, Figures]:
        """Mark the data sets that it can answer for, and return the figures of those."""
        point: PointDict = {
            v: np.moveaxis(data_sets[name], 0, -1) for name, v in self._data.items()
        }
        count = len(next(iter(data_sets.values())))
        found = self._plate.at(point, count, np.array([1 - ci_prob, 1 + ci_prob]) / 2)
        log_evidence = found.log_mass + evaluate([self._rest], point)[0]
        figures = {ERROR: found.error}
        if self._is_proper:
            figures |= {EVIDENCE: log_evidence, EVIDENCE_ERROR: found.error}
        for names, summaries in zip(self._names, found.summaries, strict=True):
            ends = np.cumsum([self._values[name].size for name in names])
            for name, own in zip(names, np.split(summaries, ends[:-1], axis=1), strict=True):
                figures[name] = own.reshape(count, *self._values[name].shape, -1)
        is_solved = np.isfinite(log_evidence)
        # An index that is out of range is NaN, and a block would take it to pick nothing.
        for values in evaluate(self._of_data, point):
            is_solved &= ~np.isnan(flatten(values, 1)).any(axis=0)
        return is_solved, {name: values[is_solved] for name, values in figures.items()}


def in_stacks(
    snapshot: Snapshot, data_sets: DataSets, rows: Array, ci_prob: float
) -> Iterator[tuple[Array, Figures]]:
    """Yield some of the rows of data sets that have one shape, and the figures for those."""
    for values in data_sets.values():
        rows = rows[np.isfinite(_flat(values[rows])).all(axis=1)] if values.size else rows[:0]
    while len(rows) >= LEAST_STACK:
        data, is_usual = _unread(some_of(data_sets, rows))
        if not is_usual.any():
            return
        try:
            stack = Stack(snapshot, data)
        except Exception:  # they are solved one at a time, which will report any true fault
            return
        for some in np.array_split(rows[is_usual], ceil(is_usual.sum() / stack.most_data_sets)):
            yield from _bisected(stack, data_sets, some, ci_prob)
        rows = rows[~is_usual]


def _bisected(
    stack: Stack, data_sets: DataSets, rows: Array, ci_prob: float
) -> Iterator[tuple[Array, Figures]]:
    """Solve some rows together or, if one of them makes that raise, each half by itself."""
    try:
        is_solved, figures = stack.solve(some_of(data_sets, rows), ci_prob)
    except Exception:
        for half in np.array_split(rows, 2) if len(rows) > LEAST_STACK else ():
            yield from _bisected(stack, data_sets, half, ci_prob)
    else:
        yield rows[is_solved], figures


def _unread(data_sets: DataSets) -> tuple[dict[str, Unread], Array]:
    """Return variables with the ranges that most data sets keep to, and mark those that do."""
    data, marks = {}, []
    for name, values in data_sets.items():
        x = _flat(values)
        tests = np.array([test.all(axis=1) for test in (x >= 0, x <= 1, x % 1 == 0, x != 0)])
        is_usual = tests.mean(axis=1) >= USUAL_SHARE
        from_zero, up_to_one, whole, nonzero = is_usual.tolist()
        bounds = Range(0.0 if from_zero else -inf, 1.0 if up_to_one else inf, whole, nonzero)
        data[name] = Unread(name, values.shape[1:], bounds)
        marks.append(tests[is_usual].all(axis=0))
    return data, np.all(marks, axis=0)


def _flat(values: Array) -> Array:
    return values.reshape(len(values), values[:1].size)
