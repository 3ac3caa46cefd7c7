"""Map free coordinates onto the region where the integrated variables can lie.

Linear constraints, such as an ordering or θ ≥ max(y), become bounds on one element given the
earlier ones. That moves their jumps out to infinity, and leaves a smooth density. The elements
that such constraints touch are *constrained*, and are mapped in turn. All the others of a variable
have just its own range, and are mapped at once.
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


class _Inequalities(NamedTuple):
    """Rows of coefficients, with a column for each of some axes and a last one for the constant."""

    rows: Array
    axes: Array


class _Elements(NamedTuple):
    """Some elements' values, a row for each. Near 0 or 1 they round, but these logs do not."""

    places: Array | slice | int  # in their variable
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
        self._bounds, nonlinear = self._bounded(_constraints(plan)) if variables else ({}, [])
        self._places = {v: self._places_in(v) for v in self.plain}
        shortfalls = [a.total(a.apply("maximum", a.neg(slack), 0.0)) for slack in nonlinear]
        self.violation = a.plus(*shortfalls) if shortfalls else None

        improper = {f.variable for f in plan.factors if f.kind == "improper"}
        self.axes = []
        for variable in self.plain:
            ends = supports.between(*variable.range[:2]).infinite_ends
            self.axes += [Axis(variable.name, ends, variable in improper)] * variable.size
        anywhere = [np.zeros(1)] * len(self._bounds)  # an axis is of one kind at every point
        for axis, bounds in self._bounds.items():
            ends = supports.between(*bounds.given(anywhere)).infinite_ends
            self.axes[axis] = self.axes[axis]._replace(infinite_ends=ends)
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

    def _places_in(self, variable: Variable) -> tuple[Array | slice, list[int]]:
        """Return the places of a variable's elements that are not constrained, and that are."""
        own = self.axes_of(variable)
        constrained = [axis - own.start for axis in self._bounds if own.start <= axis < own.stop]
        others = np.delete(np.arange(variable.size), constrained) if constrained else slice(None)
        return others, constrained

    def _bounded(self, constraints: Sequence[Constraint]) -> tuple[dict[int, Bounds], list[Expr]]:
        """Return the bounds on each constrained axis, and the constraints that those leave out."""
        linear, sources, nonlinear = [], [], []
        for slack, source in constraints:
            if (inequalities := self._inequalities(slack)) is None:
                nonlinear.append(slack)
            else:
                linear.append(inequalities)
                sources.append(source)
        axes = sorted({axis for each in linear for axis in each.axes.tolist()})
        unit = np.eye(len(axes) + 1)
        rows = [unit[:0]]
        for variable in self.plain:
            own = self.axes_of(variable)
            first, last = np.searchsorted(axes, [own.start, own.stop])
            for sign, end in ((1, variable.range.low), (-1, variable.range.high)):
                if np.isfinite(end):
                    rows.append(sign * (unit[first:last] - end * unit[-1]))
        for each in linear:
            rows.append(each.rows @ unit[[*np.searchsorted(axes, each.axes), -1]])
        bounds = sequential_bounds(np.vstack(rows))
        if bounds is None or any(v.range.low >= v.range.high for v in self.plain):
            raise NoPosterior(
                f"no value of {', '.join(v.name for v in self.plain)} lies within the limits "
                f"set by {', '.join(dict.fromkeys(sources))}"
            )
        return dict(zip(axes, bounds, strict=True)), nonlinear

    def _inequalities(self, slack: Expr) -> _Inequalities | None:
        """Return a constraint as rows of coefficients, if it is linear and they are few."""
        space = self._space
        if not slack.variables <= space.targets or obstacle(slack, space.targets):
            return None
        form = space.form(slack)
        places, columns, values = form.cells()
        is_finite = ~np.isin(places, places[~np.isfinite(values)])
        places, keys, values = places[is_finite], form.keys[columns[is_finite]], values[is_finite]
        used = np.union1d(keys, [space.size])  # the last key is that of the constant
        most_in_a_row = np.bincount(places).max(initial=1)
        if len(used) - 1 > MAX_INEQUALITIES * most_in_a_row:  # so few rows cannot touch so many
            return None
        rows = np.zeros((slack.size, len(used)))
        np.add.at(rows, (places, np.searchsorted(used, keys)), values)
        rows = without_redundant(rows[np.unique(places)])
        return _Inequalities(rows, used[:-1]) if len(rows) <= MAX_INEQUALITIES else None

    def own_axis(self, variable: Variable, element: int) -> int | None:
        """Return the axis that an element is a function of, if it depends on no other."""
        if variable.simplex or variable in self._non_centred:
            return None
        axis = self._space.starts[variable] + element
        return axis if axis not in self._bounds or self._bounds[axis].are_fixed else None

    def __call__(self, u: Array) -> tuple[PointDict, Array]:
        """Return the variables' values at each column of coordinates, and the log Jacobian."""
        point: PointDict = {}
        log_jacobian = np.zeros(1)
        earlier: list[Array] = []  # the values of the constrained elements so far
        for variable in self.plain:
            pieces = self._mapped(variable, u[self.axes_of(variable)], point, earlier)
            point |= self._assembled(variable, pieces)
            for piece in pieces:
                log_jacobian = log_jacobian + flatten(piece.log_jacobian, 1).sum(axis=0)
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

    def _mapped(
        self, variable: Variable, u: Array, point: PointDict, earlier: list[Array]
    ) -> list[_Elements]:
        """Map one variable's axes, and add the values of its constrained elements to `earlier`."""
        others, constrained = self._places[variable]
        if variable in self._non_centred:
            location, scale = self._location_and_scale(variable, point)
            values = location + scale * u
            earlier.extend(values[constrained])
            return [_Elements(slice(None), values, np.log(scale))]
        pieces = []
        if len(constrained) < variable.size:
            pieces.append(_onto(others, u[others], *variable.range[:2]))
        for place in constrained:
            bounds = self._bounds[self._space.starts[variable] + place]
            pieces.append(_onto(place, u[place], *bounds.given(earlier)))
            earlier.append(pieces[-1].value)
        return pieces

    def _assembled(self, variable: Variable, pieces: Sequence[_Elements]) -> PointDict:
        """Return a variable's values, and its logs, so that a pole at a bound keeps its mass."""

        def joined(arrays: Sequence[Array | None]) -> Array:
            whole = np.empty((variable.size, pieces[0].value.shape[-1]))
            for piece, array in zip(pieces, arrays, strict=True):
                whole[piece.places] = array
            return whole.reshape(*variable.shape, whole.shape[-1])

        log, log_complement, complement = self._logs[variable]
        point: PointDict = {variable: joined([piece.value for piece in pieces])}
        if all(piece.log is not None for piece in pieces):
            point[log] = joined([piece.log for piece in pieces])
        if all(piece.log_complement is not None for piece in pieces):
            point[log_complement] = joined([piece.log_complement for piece in pieces])
            point[complement] = np.exp(point[log_complement])
        return point

    def inverse(self, point: PointDict) -> Array:
        """Return the coordinates of some values. One that is out of bounds is put at 0."""
        rows: list[Array] = []
        earlier: list[Array] = []  # the constrained elements, as their coordinates give them back
        for variable in self.plain:
            wanted = flatten(point[variable], 1)
            others, constrained = self._places[variable]
            if variable in self._non_centred:
                location, scale = self._location_and_scale(variable, point)
                rows += list(_finite((wanted - location) / scale))
                earlier.extend(wanted[constrained])
                continue
            u = np.empty(wanted.shape)
            u[others] = _finite(supports.between(*variable.range[:2]).to_free(wanted[others]))
            for place in constrained:
                bounds = self._bounds[self._space.starts[variable] + place]
                support = supports.between(*bounds.given(earlier))
                u[place] = _finite(support.to_free(wanted[place]))
                earlier.append(support.from_free(u[place]).value)
            rows += list(u)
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


def _onto(
    places: Array | slice | int, u: Array, low: supports.Bound, high: supports.Bound
) -> _Elements:
    """Map the axes of some elements onto one interval."""
    mapped = supports.between(low, high).from_free(u)
    return _Elements(
        places,
        mapped.value,
        mapped.log_jacobian,
        mapped.log_above_low if _is_fixed_at(low, 0) else None,
        mapped.log_below_high if _is_fixed_at(high, 1) else None,
    )


def _is_fixed_at(bound: supports.Bound, number: float) -> bool:
    return np.ndim(bound) == 0 and bool(bound == number)


def _finite(u: Array) -> Array:
    return np.where(np.isfinite(u), u, 0.0)
