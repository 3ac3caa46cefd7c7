"""Map free coordinates onto the region where the integrated variables can lie.

Linear constraints, such as an ordering or θ ≥ max(y), become bounds on one element given the
earlier ones. That moves their jumps out to infinity, and leaves a smooth density.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from tableball import supports
from tableball.errors import NoPosterior
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace, obstacle
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, evaluate
from tableball.factors import Factor
from tableball.integrate.target import Axis
from tableball.planning.part_plan import PartPlan
from tableball.solving.bounds import (
    MAX_INEQUALITIES,
    Bounds,
    sequential_bounds,
    without_redundant,
)

_SIMPLEX = supports.Simplex()


class Constraint(NamedTuple):
    """An expression that the named factor requires to be at least zero."""

    slack: Expr
    source: str


class _Element(NamedTuple):
    """One element's values. Near 0 or 1 they round, but these logs, where known, do not."""

    value: Array
    log_jacobian: Array
    log: Array | None = None
    log_complement: Array | None = None


class Coordinates:
    """Axes for the integrated variables of a plan.

    Parameters
    ----------
    plan : PartPlan
    non_centred : sequence of Factor
        Priors whose variable is measured from its location, in units of its scale. That
        straightens a funnel.

    Attributes
    ----------
    axes : list of Axis
        Those of the `plain` variables' elements, and then those of the simplexes.
    violation : Expr or None
        How far the constraints that could not be made into bounds are broken.
    """

    def __init__(self, plan: PartPlan, non_centred: Sequence[Factor] = ()) -> None:
        variables = plan.roles.integrated
        self.plain = [v for v in variables if not v.simplex]
        self._simplexes = [v for v in variables if v.simplex]
        self._space = AffineSpace(self.plain)
        self._logs = {v: (a.log(v), a.log_complement(v), a.complement(v)) for v in variables}
        self._bounds, nonlinear = self._bounded(_constraints(plan) if variables else [])
        shortfalls = [a.total(a.apply("maximum", a.neg(slack), 0.0)) for slack in nonlinear]
        self.violation = a.plus(*shortfalls) if shortfalls else None

        improper = {f.variable for f in plan.factors if f.kind == "improper"}
        anywhere = [np.zeros(1)] * self._space.size  # an axis is of one kind at every point
        self.axes = [
            Axis(v.name, supports.between(*bounds.given(anywhere)).infinite_ends, v in improper)
            for v in self.plain
            for bounds in self._bounds[self.axes_of(v)]
        ]
        for variable in self._simplexes:
            self.axes += [Axis(variable.name, _SIMPLEX.infinite_ends)] * variable.dimension
        self._non_centred = {
            prior.variable: [
                layout.broadcast(x, prior.variable.shape) for x in prior.location_scale
            ]
            for prior in non_centred
            if prior.variable
            and prior.location_scale
            and not any(axis.infinite_ends for axis in self.axes[self.axes_of(prior.variable)])
        }

    def axes_of(self, variable: Variable) -> slice:
        """Return the axes of a variable that is not a simplex."""
        start = self._space.starts[variable]
        return slice(start, start + variable.size)

    def _bounded(self, constraints: Sequence[Constraint]) -> tuple[list[Bounds], list[Expr]]:
        """Return the bounds on each plain element, and the constraints that those leave out."""
        unit = np.eye(self._space.size + 1)
        rows, sources, nonlinear = [unit[:0]], [], []
        for variable in self.plain:
            for sign, end in ((1, variable.range.low), (-1, variable.range.high)):
                if np.isfinite(end):
                    rows.append(sign * (unit[self.axes_of(variable)] - end * unit[-1]))
        for slack, source in constraints:
            if (inequalities := self._inequalities(slack)) is None:
                nonlinear.append(slack)
            else:
                rows.append(inequalities)
                sources.append(source)
        bounds = sequential_bounds(np.vstack(rows))
        if bounds is None:
            raise NoPosterior(
                f"no value of {', '.join(v.name for v in self.plain)} lies within the limits "
                f"set by {', '.join(dict.fromkeys(sources))}"
            )
        return bounds, nonlinear

    def _inequalities(self, slack: Expr) -> Array | None:
        """Return a constraint as rows of coefficients, if it is linear and they are few."""
        space = self._space
        if not slack.variables <= space.targets or obstacle(slack, space.targets):
            return None
        form = space.form(slack)
        places, columns, values = form.cells()
        rows = np.zeros((slack.size, space.size + 1))
        np.add.at(rows, (places, form.keys[columns]), values)
        rows = without_redundant(rows[np.isfinite(rows).all(axis=1)])
        return rows if len(rows) <= MAX_INEQUALITIES else None

    def own_axis(self, variable: Variable, element: int) -> int | None:
        """Return the axis that an element is a function of, if it depends on no other."""
        if variable.simplex or variable in self._non_centred:
            return None
        axis = self._space.starts[variable] + element
        return axis if self._bounds[axis].are_fixed else None

    def __call__(self, u: Array) -> tuple[PointDict, Array]:
        """Return the variables' values at each column of coordinates, and the log Jacobian."""
        point: PointDict = {}
        elements: list[_Element] = []
        for variable in self.plain:
            own = self.axes_of(variable)
            if variable in self._non_centred:
                location, scale = self._location_and_scale(variable, point)
                elements += map(_Element, location + scale * u[own], np.log(scale))
            else:
                for axis in range(own.start, own.stop):
                    elements.append(self._element(axis, u[axis], [e.value for e in elements]))
            point |= self._assembled(variable, elements[own])
        log_jacobian = sum((element.log_jacobian for element in elements), np.zeros(1))
        for variable, own in self._simplex_axes():
            shares = _SIMPLEX.from_free(u[own].reshape(*variable.shape[:-1], -1, u.shape[1]))
            log, *_ = self._logs[variable]
            assert shares.log_above_low is not None
            point[variable], point[log] = shares.value, shares.log_above_low
            log_jacobian = log_jacobian + flatten(shares.log_jacobian, 1).sum(axis=0)
        return point, log_jacobian

    def _simplex_axes(self) -> Iterator[tuple[Variable, slice]]:
        start = self._space.size
        for variable in self._simplexes:
            yield variable, slice(start, start + variable.dimension)
            start += variable.dimension

    def _location_and_scale(self, variable: Variable, point: PointDict) -> list[Array]:
        return [flatten(x, 1) for x in evaluate(self._non_centred[variable], point)]

    def _element(self, axis: int, u: Array, earlier: Sequence[Array]) -> _Element:
        """Map one axis onto its interval, given the values of the earlier elements."""
        low, high = self._bounds[axis].given(earlier)
        mapped = supports.between(low, high).from_free(u)
        return _Element(
            mapped.value,
            mapped.log_jacobian,
            mapped.log_above_low if _is_fixed_at(low, 0) else None,
            mapped.log_below_high if _is_fixed_at(high, 1) else None,
        )

    def _assembled(self, variable: Variable, elements: Sequence[_Element]) -> PointDict:
        """Return a variable's values, and its logs, so that a pole at a bound keeps its mass."""
        shape = (*variable.shape, -1)
        log, log_complement, complement = self._logs[variable]
        point: PointDict = {variable: np.stack([e.value for e in elements]).reshape(shape)}
        logs = [e.log for e in elements if e.log is not None]
        if len(logs) == variable.size:
            point[log] = np.stack(logs).reshape(shape)
        logs = [e.log_complement for e in elements if e.log_complement is not None]
        if len(logs) == variable.size:
            point[log_complement] = np.stack(logs).reshape(shape)
            point[complement] = np.exp(point[log_complement])
        return point

    def inverse(self, point: PointDict) -> Array:
        """Return the coordinates of some values. One that is out of bounds is put at 0."""
        rows: list[Array] = []
        values: list[Array] = []  # as the coordinates so far give them back
        for variable in self.plain:
            wanted = flatten(point[variable], 1)
            if variable in self._non_centred:
                location, scale = self._location_and_scale(variable, point)
                rows += list(_finite((wanted - location) / scale))
                values += list(wanted)
                continue
            for x in wanted:
                support = supports.between(*self._bounds[len(rows)].given(values))
                rows.append(_finite(support.to_free(x)))
                values.append(support.from_free(rows[-1]).value)
        for variable in self._simplexes:
            rows += list(_finite(flatten(_SIMPLEX.to_free(point[variable]), 1)))
        return np.array(rows)


def _constraints(plan: PartPlan) -> list[Constraint]:
    """List the inequalities among the terms that no block takes."""
    return [
        Constraint(layout.take(a.sub(*base.args), weight.data != 0), factor.name)
        for factor, (weight, statistic, base) in plan.collapse.rest_terms
        if statistic == "condition" and base.op in a.INEQUALITIES and not weight.variables
    ]


def _is_fixed_at(bound: supports.Bound, number: float) -> bool:
    return np.ndim(bound) == 0 and bool(bound == number)


def _finite(u: Array) -> Array:
    return np.where(np.isfinite(u), u, 0.0)
