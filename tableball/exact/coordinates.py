"""Map unconstrained axes onto the region where the integrated variables can lie.

Linear conditions, such as an ordering or θ ≥ max(y), become bounds on one element given the earlier
ones. That moves their jumps out to infinity, and leaves a smooth density.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.errors import NoPosterior
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace, obstacle
from tableball.expr.kernels import Array, bisect, flatten
from tableball.expr.nodes import Expr, Point, Variable, evaluate
from tableball.quadrature.problem import Axis

MAX_INEQUALITIES = 100


class Margin(NamedTuple):
    """An expression that the named factor requires to be at least zero."""

    expr: Expr
    source: str


class Element(NamedTuple):
    """One element's value at each point, and the precise forms of it that its axis affords."""

    value: Array
    log_slope: Array
    log: Array | None = None
    log_complement: Array | None = None


class Coordinates:
    """Axes for a few continuous variables.

    A variable in `standardised` is measured from a location, in units of a scale, that depend on
    earlier variables. That straightens a funnel.
    """

    def __init__(
        self,
        variables: Sequence[Variable],
        margins: Sequence[Margin],
        improper: set[Variable],
        standardised: Mapping[Variable, tuple[Expr, Expr]],
    ) -> None:
        self.plain = [v for v in variables if not v.simplex]
        self.simplexes = [v for v in variables if v.simplex]
        self.space = AffineSpace(self.plain)
        size, rows, sources = self.space.size, [], []
        for variable, start in self.space.starts.items():
            for sign, end in ((1, variable.range.low), (-1, variable.range.high)):
                if np.isfinite(end):
                    unit = np.eye(size + 1)
                    rows.append(sign * (unit[start : start + variable.size] - end * unit[size]))
        self._precise = {v: (a.log(v), a.log_complement(v), a.complement(v)) for v in variables}
        self.nonlinear = []
        for margin in margins:
            if (found := self._linear(margin.expr)) is None:
                self.nonlinear.append(margin.expr)
            else:
                rows.append(found)
                sources.append(margin.source)
        self._bounds = _triangular(np.vstack([np.empty((0, size + 1)), *rows]))
        if self._bounds is None:
            raise NoPosterior(
                f"no value of {', '.join(v.name for v in self.plain)} lies within the limits "
                f"set by {', '.join(dict.fromkeys(sources))}"
            )
        self.axes = []
        for variable, start in self.space.starts.items():
            for lower, upper in self._bounds[start : start + variable.size]:
                # With one bound, of either kind, a large coordinate is far from it.
                kind = (False, not (len(lower) and len(upper))) if len(lower) + len(upper) else None
                self.axes.append(Axis(variable.name, kind, variable in improper))
        self._standardised = {
            variable: pair
            for variable, pair in standardised.items()
            if all(
                self.axes[self.space.starts[variable] + i].infinite_ends is None
                for i in range(variable.size)
            )
        }
        for variable in self.simplexes:
            self.axes += [Axis(variable.name, (False, False))] * variable.dimension

    def _linear(self, margin: Expr) -> Array | None:
        if not margin.variables <= self.space.targets or obstacle(margin, self.space.targets):
            return None
        form = self.space.form(margin)
        places, columns, values = form.cells()
        rows = np.zeros((margin.size, self.space.size + 1))
        np.add.at(rows, (places, form.keys[columns]), values)
        rows = _tightest(rows[np.isfinite(rows).all(axis=1)])
        return rows if len(rows) <= MAX_INEQUALITIES else None

    def own_axis(self, variable: Variable, element: int) -> int | None:
        """Return the axis that an element is a function of, if it depends on no other."""
        if variable.simplex or variable in self._standardised:
            return None
        axis = self.space.starts[variable] + element
        return None if any(side[:, :-1].any() for side in self._sides(axis)) else axis

    def _sides(self, axis: int) -> tuple[Array, Array]:
        assert self._bounds is not None
        return self._bounds[axis]

    def _element(self, axis: int, u: Array, earlier: Sequence[Array]) -> Element:
        """Map one axis onto its interval, given the values of the earlier elements."""
        low, high = (
            _bound(side, earlier, pick)
            for side, pick in zip(self._sides(axis), (np.max, np.min), strict=True)
        )
        if low is None and high is None:
            return Element(u, np.zeros(1))
        if high is None or low is None:
            value = low + np.exp(u) if high is None else high - np.exp(u)
            return Element(value, u, u if _is(low, 0) else None)
        width, below, above = high - low, special.log_expit(u), special.log_expit(-u)
        value = np.where(u < 0, low + width * np.exp(below), high - width * np.exp(above))
        log_width = np.log(width)
        return Element(
            value,
            log_width + below + above,
            log_width + below if _is(low, 0) else None,
            log_width + above if _is(high, 1) else None,
        )

    def inverse(self, point: Point) -> Array:
        """Return the coordinates of some values. Each element moves steadily with its own axis."""
        places = [(v, i) for v in self.plain for i in range(v.size)]
        places += [(v, i) for v in self.simplexes for i in range(v.size) if (i + 1) % v.shape[-1]]
        u = np.zeros((len(places), point[places[0][0]].shape[-1]))

        def solve(axis: int, variable: Variable, element: int) -> Array:
            def excess(t: Array) -> Array:
                u[axis] = np.sinh(t)
                return flatten(self(u)[0][variable] - point[variable], 1)[element]

            ends = np.clip(np.arcsinh(self.axes[axis].limits), -40, 40)
            low, high = np.repeat(ends[:, None], u.shape[1], axis=1)
            rising = excess(high) > excess(low)
            return np.sinh(bisect(lambda t: (excess(t) > 0) == rising, low, high))

        for axis, place in enumerate(places):
            u[axis] = solve(axis, *place)
        return u

    def __call__(self, u: Array) -> tuple[Point, Array]:
        """Return the variables' values at each column of coordinates, and the log Jacobian."""
        point: Point = {}
        elements: list[Element] = []
        for variable, start in self.space.starts.items():
            if variable in self._standardised:
                pair = [layout.broadcast(x, variable.shape) for x in self._standardised[variable]]
                location, scale = (flatten(x, 1) for x in evaluate(pair, point))
                elements += map(
                    Element, location + scale * u[start : start + variable.size], np.log(scale)
                )
            for axis in range(len(elements), start + variable.size):
                elements.append(self._element(axis, u[axis], [e.value for e in elements]))
            own, shape = elements[start:], (*variable.shape, -1)
            point[variable] = np.stack([e.value for e in own]).reshape(shape)
            log, log_complement, complement = self._precise[variable]
            # Near a bound the value rounds to it, and a pole there would lose its mass.
            logs = [e.log for e in own if e.log is not None]
            if len(logs) == len(own):
                point[log] = np.stack(logs).reshape(shape)
            logs = [e.log_complement for e in own if e.log_complement is not None]
            if len(logs) == len(own):
                point[log_complement] = np.stack(logs).reshape(shape)
                point[complement] = np.exp(point[log_complement])
        start, log_jacobian = self.space.size, sum((e.log_slope for e in elements), np.zeros(1))
        for variable in self.simplexes:
            breaks = u[start : start + variable.dimension]
            shares = _log_shares(breaks.reshape(*variable.shape[:-1], -1, u.shape[1]))
            point[variable], point[self._precise[variable][0]] = np.exp(shares), shares
            log_jacobian = log_jacobian + shares.reshape(variable.size, -1).sum(axis=0)
            start += variable.dimension
        return point, log_jacobian


def _log_shares(breaks: Array) -> Array:
    """Break a stick, at each step taking a share of what is left that has these log odds."""
    none = np.zeros_like(breaks[..., :1, :])
    left = np.concatenate([none, np.cumsum(special.log_expit(-breaks), axis=-2)], axis=-2)
    return left + np.concatenate([special.log_expit(breaks), none], axis=-2)


def _is(bound: Array | None, number: float) -> bool:
    return bound is not None and np.ndim(bound) == 0 and bool(bound == number)


def _bound(rows: Array, earlier: Sequence[Array], pick: Callable[..., Array]) -> Array | None:
    if not len(rows):
        return None
    if not rows[:, :-1].any():
        return pick(rows[:, -1])
    used = np.flatnonzero(rows[:, :-1].any(axis=0))
    return pick(
        rows[:, used] @ np.stack([earlier[i] for i in used.tolist()]) + rows[:, -1:], axis=0
    )


def _tightest(rows: Array) -> Array:
    """Of the inequalities row·(x, 1) ≥ 0 that are parallel, keep the strictest."""
    scale = np.abs(rows[:, :-1]).max(axis=1, keepdims=True, initial=0.0)
    rows = rows / np.where(scale > 0, scale, 1.0) + 0.0
    rows = rows[np.lexsort(rows.T[::-1])]
    return rows[np.r_[True, np.diff(rows[:, :-1], axis=0).any(axis=1)][: len(rows)]]


def _triangular(rows: Array) -> list[tuple[Array, Array]] | None:
    """Return each element's lower and upper bounds in the earlier ones, or None if none fit.

    This is Fourier-Motzkin elimination: every lower bound must lie under every upper bound.
    """
    bounds = []
    for axis in reversed(range(rows.shape[1] - 1)):
        slope = rows[:, axis]
        lower, upper = (-rows[side] / slope[side, None] for side in (slope > 0, slope < 0))
        lower[:, axis] = upper[:, axis] = 0
        bounds.append((lower, upper))
        implied = (upper[:, None] - lower).reshape(-1, rows.shape[1])
        if (implied[~implied[:, :-1].any(axis=1), -1] <= 0).any():
            return None
        # Leaving some out only leaves a jump for the quadrature to find.
        rows = _tightest(np.vstack([rows[slope == 0], implied[:MAX_INEQUALITIES]]))
    return None if (rows[:, -1] < 0).any() else bounds[::-1]
