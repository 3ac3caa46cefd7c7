"""The distribution of a continuous function of a few dimensions, element by element.

An element's moments are an integral of their own. Its cdf is found only when it is asked for, by
the first of these that applies:

1. a change of variables, if it is a function of one scalar whose marginal is known;
2. a cosine series, if the nodes are evenly spaced and the series converges;
3. a change of variables, if it is a function of one axis whose marginal the integrator found;
4. an integration for each probability.

The many rows of a regression are done together: as an exp or a sigmoid of what a block knows, or by
cosine series on the same nodes.
"""

from collections.abc import Callable
from functools import cache, cached_property, partial

import numpy as np

from tableball import allowance, effort, limits
from tableball.errors import NotConverged, Refusal, RefusalKind, attempt
from tableball.expr.abruptness import has_kinks, residuals_in
from tableball.expr.elements import Elements
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, ancestry, evaluate
from tableball.expr.restriction import Restriction
from tableball.integrate.measure import Function
from tableball.integrate.moments import moments
from tableball.marginals import rounding
from tableball.marginals.augmentation import (
    Augmented,
    abrupt_in,
    augment,
    has_conditional,
    inputs_of,
    on_outer,
)
from tableball.marginals.axis_marginal import AxisMarginal
from tableball.marginals.by_element import ByElement
from tableball.marginals.change_of_variables import Transformed
from tableball.marginals.cosine_series import CosineSeries, Settings
from tableball.marginals.distribution import Distribution
from tableball.marginals.moment_existence import denominators, tail_clues
from tableball.marginals.monotone import MONOTONE, Monotone
from tableball.marginals.numerical_cdf import NumericalCdf
from tableball.marginals.rao_blackwell import MOMENT_COST, MOMENT_STEPS
from tableball.marginals.series_on_nodes import elements_at_once, refined_series, values_on
from tableball.solving.part import Part

MAX_PICKED_STEPS = 200  # a longer computation on outer variables is indexed, and not taken apart
ELEMENT_STEPS = 100  # in Python, to write one element as an expression of its own
MAX_ATOM_SHARE = 0.1  # of the tolerance, that may lie on values that several nodes share
ROBUST_POINTS = 50_000  # that an integral in two dimensions takes, if it must cope with jumps
FEW_ELEMENTS = 8  # which are quick enough one at a time, where each has its own bounds

type FindMarginal = Callable[[Expr], Distribution]


def element_picker(part: Part) -> Elements:
    """Return a function that writes one element of an expression as a scalar expression."""

    def is_kept_whole(x: Expr) -> bool:
        if isinstance(x, Variable) or has_conditional(part, x):
            return True
        return x.variables <= part.outer and len(ancestry([x])) > MAX_PICKED_STEPS

    return Elements(is_kept_whole)


def continuous_elements(marginal_of: FindMarginal, part: Part, expr: Expr) -> ByElement:
    """Return the distribution of an expression's elements, or refuse if the first has none."""
    pick = element_picker(part)
    is_smooth = not abrupt_in(part, expr) and denominators(expr) is None
    in_one_pass = is_smooth and expr.variables <= part.outer
    all_moments = cache(lambda: _moments(part, expr, on_outer(part, expr)))

    @cache
    def element(place: int) -> _ScalarFunction:
        effort.spend(0, ELEMENT_STEPS)
        shared = (lambda: all_moments()[:, [place]]) if in_one_pass else None
        return _ScalarFunction(marginal_of, part, pick(expr, place), shared)

    def for_each(figures: Callable[[int], Array | tuple[float, ...]], elements: Array) -> Array:
        places, which = np.unique(elements, return_inverse=True)
        return np.array([figures(place) for place in allowance.paced(places.tolist())]).T[:, which]

    def moments_of(elements: Array) -> Array:
        if in_one_pass and rounding.is_unrounded(on_outer(part, expr)):
            found = all_moments()[:, elements]
            if (found[1] != 0).all():  # then no element needs a check of its own
                return found
        return for_each(lambda place: element(place).moments[:, 0], elements)

    element(0)
    alone = ByElement.of_scalars(lambda place: element(place).distribution(), expr.size, False)
    return ByElement.deferred(
        partial(_together, marginal_of, part, expr, alone),
        expr.size,
        moments=moments_of,
        support=partial(for_each, lambda place: element(place).bounds),
    )


def _together(
    marginal_of: FindMarginal, part: Part, expr: Expr, alone: Distribution
) -> Distribution:
    """Return the cdfs of many elements at once where their form allows, and otherwise `alone`."""
    if expr.size <= FEW_ELEMENTS:
        return alone
    inner = expr.args[0] if expr.op in MONOTONE else expr
    if inner is not expr and has_conditional(part, inner) and not abrupt_in(part, inner):
        return Monotone(marginal_of(inner), expr.op)
    measure = part.measure
    if not (
        expr.variables <= set(part.roles.integrated)
        and measure.integral.evenly_spaced
        and not (abrupt_in(part, inner) or has_kinks([inner]) or denominators(inner))
        and rounding.is_unrounded(on_outer(part, inner))
    ):
        return alone
    together = elements_at_once(expr.size, len(measure.nodes(1).state))
    numbers, places = np.divmod(np.arange(expr.size), together)
    settings = Settings(*inner.range[:2], aligned=True, tolerance=measure.target.tolerance)

    def of_some(number: int) -> Distribution:
        some = np.flatnonzero(numbers == number)
        function = on_outer(part, Restriction({})(inner, some)).function
        values_at = partial(values_on, measure, function)
        is_constant = np.ptp(values_at(measure.nodes(0))[0], axis=1) == 0
        if is_constant.any():
            return ByElement.selecting(alone, some)
        series = attempt(refined_series, measure, values_at, settings)
        if isinstance(series, Refusal):
            return ByElement.selecting(alone, some)
        return series if inner is expr else Monotone(series, expr.op)

    return ByElement(of_some, numbers, places, discrete=False)


class _ScalarFunction:
    """One element, and the work that its moments and its cdf share.

    `shared_moments` returns its moments, if those of all the elements are found in one pass.
    """

    def __init__(
        self,
        marginal_of: FindMarginal,
        part: Part,
        scalar: Expr,
        shared_moments: Callable[[], Array] | None,
    ) -> None:
        self._marginal_of, self._part, self._scalar = marginal_of, part, scalar
        self._shared_moments, self._inputs = shared_moments, inputs_of(part, scalar)
        self._augmented = cache(partial(augment, part, scalar))
        self.bounds = scalar.range[:2]
        if len(self._inputs) > 1 or any(x.shape for x in self._inputs):
            self._augmented()  # if there are too many dimensions, refuse now and not at a query

    @property
    def _is_function_of_scalars(self) -> bool:
        """Whether its inputs are scalars, and it is not simply one of them."""
        return not any(x.shape or x is self._scalar for x in self._inputs)

    @cached_property
    def moments(self) -> Array:
        """The mean, the variance and the error, in a column."""
        if not self._scalar.variables:
            return self._marginal_of(self._scalar).moments(np.zeros(1, np.intp))
        if self._is_function_of_scalars:
            rounding.check_nodes(self._augmented())
        if self._shared_moments is not None:
            found = self._shared_moments()
        else:
            found = _moments(self._part, self._scalar, self._augmented())
        _check_clipped_has_spread(self._scalar, var=found[1, 0])
        return found

    def distribution(self) -> Distribution:
        """Return the distribution, by the first method that applies."""
        if not self._scalar.variables:
            return self._marginal_of(self._scalar)
        if self._is_function_of_scalars and len(self._inputs) == 1:
            return _of_one_input(self._scalar, self._inputs[0], self._marginal_of)
        if self._is_function_of_scalars:
            rounding.check_ties(self._augmented())
            rounding.check_nodes(self._augmented())
        return _of_axes(self._augmented(), _only_axis(self._part, self._scalar))


def given_point(function: Function) -> Function:
    """Return a function's values as means, stacked on their variances, which are zero."""

    def conditional(u: Array, state: Array) -> Array:
        values = function(u, state)
        effort.spend(MOMENT_COST * values.size, MOMENT_STEPS)
        return np.stack([np.where(np.isfinite(values), values, np.nan), np.zeros(values.shape)])

    return conditional


def _moments(part: Part, expr: Expr, augmented: Augmented) -> Array:
    """Return the means, variances and errors of an expression's elements, by quadrature."""
    conditional = given_point(augmented.function)
    allowance.foresee(MOMENT_COST * expr.size * len(augmented.measure.nodes(1).state))
    abrupt, evidence = bool(abrupt_in(part, expr)), tail_clues(part, expr, augmented)
    found = moments(augmented.measure, conditional, expr.size, abrupt, evidence)
    if (np.isnan(found.var) & ~np.isfinite(found.mean)).any():
        raise NotConverged("it is NaN, or beyond floating point, for values that have mass")
    return np.stack(found)


def _check_clipped_has_spread(scalar: Expr, var: float) -> None:
    """Refuse the moments of a maximum or a minimum that no node sees move, as max(x - 50, 0).

    This guarantees that such an excess is not reported as exactly zero. It does not check one that
    a few nodes do see.
    """
    if var == 0 and any(x.op in ("maximum", "minimum") for x in ancestry([scalar])):
        raise NotConverged("it is constant at every node, but may not be beyond")


def _of_one_input(scalar: Expr, argument: Expr, marginal_of: FindMarginal) -> Transformed:
    def as_function(expr: Expr) -> Callable[[Array], Array]:
        return lambda x: np.broadcast_to(evaluate([expr], {argument: x})[0], x.shape).copy()

    base, function = marginal_of(argument), as_function(scalar)
    rounding.check_quantiles(function, base, argument.range)
    residuals = residuals_in(ancestry([scalar], [argument]))
    return Transformed(base, function, [as_function(x) for x in residuals])


def _only_axis(part: Part, scalar: Expr) -> int | None:
    """Return the axis of the quadrature that an expression is a function of, if it is just one."""
    if not scalar.variables <= set(part.roles.integrated):
        return None
    if len(part.measure.axes) == 1:
        return 0
    variable = scalar.args[0] if scalar.op == "gather" else scalar
    if not isinstance(variable, Variable):
        return None
    return part.coordinates.own_axis(variable, int(scalar.data or 0))


def _of_axes(augmented: Augmented, axis: int | None) -> Distribution:
    """Return the distribution of a function of a measure's axes, or of `axis` alone."""
    measure, function = augmented.measure, augmented.function
    integral = measure.integral
    if integral.evenly_spaced:
        series = attempt(_refined_series, augmented, aligned=axis is not None)
        if not isinstance(series, Refusal):
            return series
        has_fallback = len(measure.axes) <= limits.FINE_DIMENSIONS
        if series.kind is not RefusalKind.NOT_CONVERGED or not has_fallback:
            raise series.exception()
        values_on(measure, function, measure.nodes(1))  # no other method can mend an overflow
        allowance.foresee(ROBUST_POINTS * measure.target.cost)
        if axis is not None:
            integral = measure.integrated_robustly(measure.survey)
    if axis is None or (curve := integral.curve(axis)) is None:
        return NumericalCdf(measure, function)

    def along_axis(u: Array) -> Array:
        on_diagonal = np.tile(u, (len(measure.axes), 1))  # the other coordinates do not matter
        return measure.map(function, on_diagonal, np.zeros(len(u), np.intp))[0]

    return Transformed(AxisMarginal(curve, integral.error), along_axis)


def _refined_series(augmented: Augmented, aligned: bool) -> CosineSeries:
    _check_no_atom(augmented)
    measure = augmented.measure
    settings = Settings(*augmented.expr.range[:2], aligned, measure.target.tolerance)
    return refined_series(measure, partial(values_on, measure, augmented.function), settings)


def _check_no_atom(augmented: Augmented) -> None:
    """Refuse a series for a function that is flat where there is mass, as max(x, 0) is.

    This guarantees that an atom that a maximum or a minimum makes is not smoothed into a density,
    if two nodes fall on it. It does not look for atoms that are made in other ways.
    """
    if any(step.op in ("maximum", "minimum", "max", "min") for step in ancestry([augmented.expr])):
        measure = augmented.measure
        [values], nodes = values_on(measure, augmented.function, measure.nodes(1))
        _, which, counts = np.unique(values, return_inverse=True, return_counts=True)
        tied_mass = nodes.weights[counts[which] > 1].sum()
        if tied_mass > MAX_ATOM_SHARE * augmented.measure.target.tolerance:
            raise NotConverged("it takes some exact values")
