"""Tell whether an expression's mean and variance exist, from its form and by probing far out.

Nodes and draws lie where the mass is. A moment can be lost far from there: where a denominator
passes through zero, or where the expression grows faster than the density falls. An *order* here is
the number of the first two moments that exist: 0, 1 or 2.
"""

from collections.abc import Iterator, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tableball import effort, supports
from tableball.errors import NotConverged
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.incidence import incidence
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import (
    Expr,
    PointDict,
    Variable,
    ancestry,
    evaluate,
    fold,
    in_order,
    node,
    replace,
)
from tableball.expr.ranges import Range
from tableball.expr.thresholds import comparisons_in
from tableball.factors import Factor
from tableball.integrate.moments import TailClues
from tableball.integrate.safeguards.existence import ElementSizes, finite_orders, log_sizes_of
from tableball.integrate.safeguards.feature_finder import name_of
from tableball.integrate.safeguards.rays import rays_from
from tableball.integrate.target import Axis
from tableball.marginals.augmentation import Augmented
from tableball.marginals.light_tails import (
    has_light_tails,
)
from tableball.marginals.rounding import inner_ends
from tableball.solving.part import Part

MAX_PROBED_ELEMENTS = 64  # spread evenly, that are moved out to their far ends
MAX_PROBED_SWITCHES = 2  # each of which adds twice as many lines again
JOINT_LINES = 8  # a product has a given sign on half of them, so all 8 miss it once in 256 times
LINE_COST = 4_000  # operations for each element, to judge one line
LINE_STEPS = 200  # in Python, for each line
LEAST_RELATIVE_GAP = 1e-12  # a value that is nearer to a bound has too few digits of its distance
EXPONENTIALS = ("exp", "expm1", "cosh", "sinh", "pow")

type Direction = dict[Variable, Array]
"""How far each element of some variables moves, for each unit of distance along a line."""


def tail_clues(part: Part, expr: Expr, augmented: Augmented) -> TailClues:
    """Return what quadrature needs to know of an expression, to tell whether its moments exist."""
    log_sizes = cache(lambda: augmented.evaluator(log_magnitude(augmented.expr)))  # seldom needed
    poles = denominators(augmented.expr)
    orders = np.full(expr.size, 2)
    if augmented.logistic_scores:  # the variable's values go much further out than its quantiles
        orders = orders_around(part.factors, expr, _one_draw(part))
    return TailClues(
        lambda u, state: log_sizes()(u, state),
        None if poles is None else augmented.evaluator(poles),
        None if orders.min() == 2 else lambda u, state: orders[:, None],
        exponential := is_exponential(part, expr),
        exponential and has_light_tails(part.factors, expr),
    )


def _one_draw(part: Part) -> PointDict:
    """Return a typical point, which is always the same one."""
    return part.draw(1, np.random.default_rng(0))


def is_exponential(part: Part, expr: Expr) -> bool:
    """Say whether an expression may be the exp of something whose spread is itself unknown.

    Its moments can then be lost along a curve that no straight probe follows. This guarantees that
    quadrature looks along such curves, for the operations in `EXPONENTIALS` and no others.
    """
    # A variable with a lower bound is integrated by its log, so it is an exp too.
    children = {f.variable for f in part.factors if len(f.variables) > 1}
    unbounded = (x for x in ancestry([expr]) if x.variables and x.range.high == np.inf)
    return any(
        name_of(x) in EXPONENTIALS or (x in children and x.range.low > -np.inf) for x in unbounded
    )


def log_magnitude(expr: Expr) -> Expr:
    """Return the log of |expr|, in a form that stays finite where the expression overflows.

    This guarantees that a probe can compare an overflowing product, power or exp with the density.
    Any other operation is unknown where it overflows.
    """

    def rule(step: Expr, logs: list[Expr]) -> Expr:
        match name_of(step) if step.variables else "constant":
            case "exp":
                return step.args[0]
            case "expm1":
                return a.apply("softplus", step.args[0])
            case "cosh" | "sinh":
                return a.apply("abs", step.args[0])
            case "gamma":
                return a.gammaln(step.args[0])
            case "mul" | "weigh":
                return a.add(*logs)
            case "div":
                return a.sub(*logs)
            case "add" | "sub":  # terms that cancel are not as large as they look
                size = a.apply("abs", step)
                return a.switch(
                    a.apply("gt", np.inf, size), a.log(size), a.apply("logaddexp", *logs)
                )
            case "abs":
                return logs[0]
            case "power":
                return a.mul(step.data, logs[0])
            case "pow":
                return a.mul(step.args[1], logs[0])
            case "gather" | "concat":
                return node(step.op, logs, step.shape, step.data)
            case "sum":
                return layout.reduce("logsumexp", logs[0], step.data)
        return a.log(a.apply("abs", step))

    return fold([expr], rule, {})[0]


def denominators(expr: Expr) -> Expr | None:
    """Return, end to end, the continuous factors that divide and may change sign, if any.

    This guarantees that the probes look for the pole of a division, a power or a tangent, however
    little mass is near it. The poles of other functions are not known.
    """
    waiting = []
    for step in ancestry([expr]):
        if step.op == "div":
            waiting.append(step.args[1])
        elif (step.op == "power" and step.data < 0) or step.op == "pow":
            waiting.append(step.args[0])
        elif name_of(step) == "tan":
            waiting.append(a.apply("map", step.args[0], data=np.cos))
    found: dict[Expr, None] = {}
    while waiting:
        x = waiting.pop()
        if all(variable.discrete for variable in x.variables) or x.range.low > 0:
            continue
        if x.op in ("mul", "abs", "power"):  # zero wherever a factor is, perhaps with one sign
            waiting += x.args
        elif x.range.low < 0 < x.range.high:
            found[x] = None
    return layout.concat(found) if found else None


def divides_by_zero(part: Part, expr: Expr) -> Array:
    """Say which elements of a function of counts are infinite at one that is possible.

    This guarantees that no mean is given if a count of 0, 1 or one of its bounds makes the element
    infinite, though its probability is too small for a float. Other counts are not tried.
    """

    def may_have_pole(x: Expr) -> bool:
        divides = x.op in ("div", "log") or (x.op == "power" and x.data < 0)
        return divides and bool(x.variables) and x.args[-1].range.low <= 0

    if not any(map(may_have_pole, ancestry([expr]))):
        return np.zeros(expr.size, dtype=bool)
    return orders_around(part.factors, expr, _one_draw(part)) == 0


def exponentials_in(expr: Expr) -> list[Expr]:
    """List the steps that may grow exponentially."""
    return [x for x in ancestry([expr]) if name_of(x) in EXPONENTIALS and x.range.high == np.inf]


def check_spreads(factors: Sequence[Factor], expr: Expr, draw: PointDict) -> None:
    """Refuse the moments of an exp of an effect that only a prior of unknown spread holds in.

    The odds of a group with no failures are such. Rare, large spreads then rule their moments. This
    guarantees that sampling gives no figure for them, in up to `MAX_PROBED_ELEMENTS` effects.
    """
    exps = exponentials_in(expr)
    products = [x for x in ancestry(exps) if x.op == "mul" and all(y.variables for y in x.args)]
    scaled = frozenset().union(*(x.variables for x in products))

    def is_effect(prior: Factor) -> bool:
        if prior.location_scale is None or not any(prior.variable in x.variables for x in exps):
            return False
        is_non_centred = prior.variable in scaled and prior.log_density.size > 1
        return is_non_centred or bool(prior.location_scale[1].variables)

    others = [factor for factor in factors if not is_effect(factor)]
    if len(others) < len(factors) and orders_around(others, expr, draw).min() < 2:
        raise NotConverged(
            "the data do not bound some element, so its moments hang on rare values of a spread, "
            "and may not exist. Its quantiles do"
        )


def orders_around(factors: Sequence[Factor], expr: Expr, draw: PointDict) -> Array:
    """Return how many of each element's first two moments may exist, where quadrature cannot say.

    The variables are moved one element at a time, with the rest as they are in a draw. This
    guarantees that a moment that is lost along such a line is reported, since it is then lost
    altogether. They are also moved together, along a few lines, and a switch point is also put at
    each of its ends. A moment that is lost only in a narrow cone between those lines is not seen.
    """
    draws = draw, *_with_switches_at_ends(factors, expr, draw)
    return np.min([_orders_along_lines(factors, expr, each) for each in draws], axis=0)


def _with_switches_at_ends(
    factors: Sequence[Factor], expr: Expr, draw: PointDict
) -> Iterator[PointDict]:
    """Yield the draw with a switch point at each possible end, where a rate may get no data."""
    continuous = {v for v in expr.variables if not v.discrete}
    touching = [f.log_density for f in factors if f.variables & continuous]
    beside = {v for log_density in touching for v in log_density.variables}
    comparisons = (sides for sides in comparisons_in(touching) if sides.cuts.size > 1)
    positions = {v for sides in comparisons for v in sides.position.variables}
    scalars = (v for v in in_order(beside) if v.size == 1 and (v.discrete or v in positions))
    switches = [v for v in scalars if np.isfinite(v.range[:2]).all()]
    for switch in switches[:MAX_PROBED_SWITCHES]:
        log_density = _log_density_of(factors, switch)
        for end in switch.range[:2] if switch.discrete else inner_ends(switch.range):
            moved = draw | {switch: np.full(draw[switch].shape, end)}
            if (draw[switch] != end).all() and evaluate([log_density], moved)[0] > -np.inf:
                yield moved


def _log_density_of(factors: Sequence[Factor], *variables: Variable) -> Expr:
    touching = (factor for factor in factors if not factor.variables.isdisjoint(variables))
    return a.plus(*(a.total(factor.log_density) for factor in touching))


def _orders_along_lines(factors: Sequence[Factor], expr: Expr, draw: PointDict) -> Array:
    orders = np.full(expr.size, 2)
    poles = denominators(expr)
    if poles is not None and denominators(poles) is not None:
        orders[:] = 1  # a pole within a denominator can hide its zero between two probes
    exprs = [expr, log_magnitude(expr), *filter(None, [poles])]
    variables, skipped = in_order(expr.variables), np.zeros(expr.size, dtype=bool)
    outwards: Direction = {}
    for variable in variables:
        log_density = _log_density_of(factors, variable)
        links = incidence(expr, {variable: 0}, variable.size)
        used = np.unique(links.indices)
        if _can_be_scaled(variable):
            outwards[variable] = _only(draw[variable], used)
        probed = used[:: 1 + len(used) * len(variables) // MAX_PROBED_ELEMENTS]
        skipped |= links[:, np.setdiff1d(used, probed)].sum(axis=1) > 0
        for element in probed:
            effort.spend(LINE_COST * expr.size, LINE_STEPS)
            line = _Line(variable, int(element), draw)
            if variable.discrete:
                orders[line.is_infinite_somewhere(log_density, expr)] = 0
            if not (variable.discrete and np.isfinite(variable.range[:2]).all()):
                orders = np.minimum(orders, line.orders(log_density, *exprs))
        if _has_joint_tail(factors, variable):
            length = variable.shape[-1]
            for row in np.unique(probed // length):
                direction = {variable: _only(draw[variable], row * length + np.arange(length))}
                orders = np.minimum(orders, _radial_orders(factors, exprs, draw, direction))
    for direction in _joint_directions(outwards):
        orders = np.minimum(orders, _radial_orders(factors, exprs, draw, direction))
    if orders.min() < 2:  # elements that were skipped are like the others, so are not trusted
        orders[skipped] = np.minimum(orders[skipped], 1)
    return orders


def _has_joint_tail(factors: Sequence[Factor], variable: Variable) -> bool:
    """Say whether a vector may be heavier than any element given the rest, as a Student's t is."""
    is_joint = any(f.variable is variable and f.log_density.size < variable.size for f in factors)
    is_free = variable.unbounded and not variable.discrete
    return is_joint and is_free and not has_light_tails(factors, variable)


def _can_be_scaled(variable: Variable) -> bool:
    """Say whether a variable stays in its range when it is multiplied by any positive number."""
    low, high, *_ = variable.range
    return not variable.discrete and low in (0, -np.inf) and high in (0, np.inf)


def _only(values: Array, elements: Array) -> Array:
    """Return the values with zeros in all but some flat positions."""
    return np.where(np.isin(layout.positions(values.shape), elements), values, 0.0)


def _joint_directions(outwards: Direction) -> Iterator[Direction]:
    """Yield the direction away from the origin, and then the same with random signs where allowed.

    The mean of exp(xy) can be lost along these, though it exists along x and along y.
    """
    if sum(map(np.count_nonzero, outwards.values())) < 2:
        return
    yield outwards
    signed = [variable for variable in outwards if variable.unbounded]
    rng = np.random.default_rng(0)
    for _ in range(JOINT_LINES - 1 if signed else 0):
        yield outwards | {v: outwards[v] * rng.choice([-1, 1], outwards[v].shape) for v in signed}


def _radial_orders(
    factors: Sequence[Factor], exprs: Sequence[Expr], draw: PointDict, direction: Direction
) -> Array:
    """Return the orders along a radius, in polar coordinates in which the draw has radius 1."""
    effort.spend(LINE_COST * exprs[0].size, LINE_STEPS)
    radius = Variable("radius", (), Range(0.0))
    along: dict[Expr, Expr] = {
        v: a.add((draw[v] - step)[..., 0], a.mul(step[..., 0], radius))
        for v, step in direction.items()
    }
    log_density, *moved = replace([_log_density_of(factors, *direction), *exprs], along)
    dimensions = sum(map(np.count_nonzero, direction.values()))
    log_density = a.add(log_density, a.mul(dimensions - 1, a.log(radius)))  # for the sphere's area
    return _Line(radius, 0, draw | {radius: np.ones(1)}).orders(log_density, *moved)


class _Line(NamedTuple):
    """The line through a draw along one element of a variable, in its free coordinate."""

    variable: Variable
    element: int
    draw: PointDict

    @property
    def support(self) -> supports.Support:
        """The interval that the element moves in."""
        return supports.between(*self.variable.range[:2])

    def orders(
        self, log_density: Expr, expr: Expr, log_size: Expr, poles: Expr | None = None
    ) -> Array:
        """Return how many of the expression's first two moments exist along the line."""
        value = flatten(self.draw[self.variable], 1)[self.element]
        if self.variable.discrete:  # a count is the floor of a continuous value
            value = value + 1 / 2
        centre = self.support.to_free(np.clip(value, *inner_ends(self.variable.range)))
        is_logarithmic = self.support.infinite_ends is not None
        axis = Axis(self.variable.name, (True, True) if is_logarithmic else None)
        rays = rays_from(centre, 1 + np.abs(centre), [axis])

        def height(u: Array) -> Array:
            return self._rows(log_density, u)[0] + self._values(u[0])[1]

        def log_sizes(u: Array) -> Array:
            return log_sizes_of(np.abs(self._rows(expr, u)), partial(self._rows, log_size, u))

        with np.errstate(all="ignore"):
            top = height(centre[None])
            logs = height(rays.columns) - top
        integrand = ElementSizes(log_sizes, None if poles is None else partial(self._rows, poles))
        return finite_orders(rays, logs, lambda u: height(u) - top, integrand)

    def is_infinite_somewhere(self, log_density: Expr, expr: Expr) -> Array:
        """Say which elements divide by zero at a count that is possible: 0, 1 or an end."""
        low, high, *_ = self.variable.range
        counts = np.array([x for x in (low, high, 0, 1) if low <= x <= high and abs(x) < np.inf])
        possible = self._at(log_density, counts)[0] > -np.inf
        return ~np.isfinite(self._at(expr, counts)[:, possible]).all(axis=1)

    def _values(self, u: Array) -> tuple[Array, Array]:
        """Return the element's values, NaN where rounded onto a bound, and the log Jacobian."""
        low, high, discrete, _ = self.variable.range
        x, log_jacobian, *_ = self.support.from_free(u)
        if discrete:
            return np.floor(x), log_jacobian
        gap = np.minimum(x - low, high - x)
        is_resolved = gap > LEAST_RELATIVE_GAP * np.abs(x) + np.finfo(float).tiny
        return np.where(is_resolved, x, np.nan), log_jacobian

    def _rows(self, expr: Expr, u: Array) -> Array:
        """Evaluate an expression at these free coordinates."""
        return self._at(expr, self._values(u[0])[0])

    def _at(self, expr: Expr, x: Array) -> Array:
        """Evaluate an expression at these values of the element, a row for each of its own."""
        variable = self.variable
        values = np.repeat(flatten(self.draw[variable], 1), len(x), axis=1)
        if variable.simplex:  # the rest of its row make room
            start = self.element - self.element % variable.shape[-1]
            values[start : start + variable.shape[-1]] *= (1 - x) / (1 - values[self.element])
        values[self.element] = x
        point = self.draw | {variable: values.reshape(*variable.shape, -1)}
        rows = np.broadcast_to(flatten(evaluate([expr], point)[0], 1), (expr.size, len(x)))
        return np.where(np.isnan(x), np.nan, rows)
