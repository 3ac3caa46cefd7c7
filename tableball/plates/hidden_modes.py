"""Look for modes between the nodes, in groups that are not known to be log-concave.

Two signs are looked for along each axis of a rule that reaches far out. One is a peak in the log
density that its neighbours do not resolve, and that may be high enough to matter. The other is a
feature (`tableball.integrate.features`) that moves by more than its step between two nodes.
A mode that gives neither sign, or lies beyond the rule, is missed.
"""

from collections.abc import Iterator

import numpy as np

from tableball.blocks.contract import States
from tableball.errors import NoExactSolution
from tableball.expr.incidence import starts_of
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable
from tableball.integrate.features import FeatureKind, steps_between
from tableball.integrate.safeguards.feature_finder import features_in
from tableball.plates.cohort import Cohort
from tableball.plates.grid import Grid
from tableball.plates.groups import links_of

MAX_BEND = 2.0  # in nats: a second difference that puts the nodes 1.4 sds of a peak apart
NEGLIGIBLE_NATS = 30.0  # below the total, for a peak that the nodes do not resolve
# Heavy tails lose only a few nats in each e-fold, so they cannot hide a peak this far down.
OUTLIER_NATS = 2_000.0
FEATURE_STATES = 5  # of the discrete variables, at which the features are followed

_UNFOLLOWED = {
    FeatureKind.PHASE: "is periodic in",
    FeatureKind.THRESHOLD: "jumps with",
    FeatureKind.KINK: "has kinks in",
}


class HiddenModes:
    """The search for one cohort. It refuses features that no rule could follow."""

    def __init__(self, cohort: Cohort, states: States) -> None:
        self._cohort = cohort
        self._states = {cohort.smaller[v]: own for v, own in states.items() if v in cohort.smaller}
        closed = {v for block in cohort.blocks for v in block.variables if not v.discrete}
        log_densities = (
            term.value() for term in cohort.terms if not isinstance(term.base, Variable)
        )
        self._features = features_in(log_densities, set(cohort.axis_of), closed)
        for kind in self._features.keys() & _UNFOLLOWED.keys():
            names = ", ".join(
                v.name for v in self._features[kind].variables & cohort.axis_of.keys()
            )
            raise NoExactSolution(f"the density of a group {_UNFOLLOWED[kind]} {names}")
        self._members = {kind: self._members_of(x) for kind, x in self._features.items()}

    def _members_of(self, feature: Expr) -> Array:
        """Return the member that each row belongs to. Any will do for a row that does not move."""
        variables = list(self._cohort.axis_of)
        starts, _ = starts_of(variables)
        members = np.concatenate([self._cohort.member_of[v] for v in starts])
        return members[links_of([feature], variables).argmax(axis=1)]

    def suspects(self, grid: Grid) -> Array:
        """Mark the nodes beside which a mode may hide, by point and node."""
        shape = grid.rule.shape
        depths = (grid.log_terms - grid.log_mass[..., None]).reshape(*grid.log_mass.shape, *shape)
        marked = np.zeros(depths.shape[1:], bool)
        for axis in range(-len(shape), 0):
            line, marks = np.moveaxis(depths, axis, -1), np.moveaxis(marked, axis, -1)
            is_sharp, highest = _sharp_peaks(line)
            marks[..., 1:-1] |= (is_sharp & (highest > -NEGLIGIBLE_NATS)).any(axis=0)
        for some, kind, values in self._feature_values(grid):
            cube = values.reshape(*values.shape[:2], *shape)
            for axis in range(-len(shape), 0):
                line, marks = np.moveaxis(cube, axis, -1), np.moveaxis(marked[some], axis, -1)
                if kind is FeatureKind.COMPONENT:
                    marks[..., 1:-1] |= _sharp_peaks(line)[0].any(axis=0)
                    continue
                before, after = line[..., :-1], line[..., 1:]
                is_skipped = steps_between(kind, before[None], None, after[None]) > 1
                is_skipped &= before * after <= 0
                if kind is FeatureKind.OUTLIER:
                    own = np.moveaxis(depths[self._members[kind], some], axis, -1)
                    is_skipped &= np.maximum(own[..., :-1], own[..., 1:]) > -OUTLIER_NATS
                marks[..., 1:] |= is_skipped.any(axis=0)
        return marked.reshape(len(marked), -1)

    def _feature_values(self, grid: Grid) -> Iterator[tuple[slice, FeatureKind, Array]]:
        """Yield some of the points, a kind of feature, and its values by row, point and node."""
        exprs = list(self._features.values())
        discrete = {v for x in exprs for v in x.variables if v in self._states}
        most_states = max((len(self._states[v]) for v in discrete), default=1)
        for share in np.linspace(0, 1, min(most_states, FEATURE_STATES)) if exprs else ():
            setting: PointDict = {}
            for variable in discrete:
                states = self._states[variable]
                state = float(states[round(share * (len(states) - 1))])
                setting[variable] = np.full((*variable.shape, 1, 1), state)
            for some, given, u in self._cohort.tiles(grid.given, grid.u):
                found = self._cohort.evaluate(exprs, given | setting, u)
                for kind, values in zip(self._features, found, strict=True):
                    yield some, kind, values


def _sharp_peaks(logs: Array) -> tuple[Array, Array]:
    """Mark the inner nodes that are peaks and are not resolved, and bound each peak's height.

    The bound is where the steeper side would lead, and holds if the peak is concave.
    """
    middle = logs[..., 1:-1]
    left, right = middle - logs[..., :-2], middle - logs[..., 2:]
    is_sharp = (left > 0) & (right >= 0) & (left + right > MAX_BEND)
    return is_sharp, middle + np.maximum(left, right)
