"""What an expression's form says about whether its moments exist."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import obstacle
from tableball.expr.incidence import incidence
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, ancestry, evaluate, fold, in_order, node
from tableball.expr.terms import expand
from tableball.factors import Factor
from tableball.integrate.moments import Growth
from tableball.integrate.safeguards.existence import Integrand, finite_orders, log_sizes_of
from tableball.integrate.safeguards.far_ends import rays_from
from tableball.integrate.safeguards.feature_finder import name_of
from tableball.integrate.target import Axis
from tableball.marginals.lifting import Lifted
from tableball.marginals.rounding import inner_ends
from tableball.solving.part import Part

MAX_ELEMENTS = 64  # spread evenly, that are moved out to their far ends
ROUGH = 1e-12  # a gap from a bound that is a smaller share of the value has too few digits
_EXPONENTIALS = ("exp", "expm1", "cosh", "sinh", "pow")
TINY = np.finfo(float).tiny


def growth_of(part: Part, expr: Expr, lift: Lifted) -> Growth:
    """Return what the probes of the far ends need to know of an expression."""
    log_sizes = cache(lambda: lift.evaluator(log_magnitude(lift.expr)))  # seldom needed
    poles = denominators(lift.expr)
    orders = np.full(expr.size, 2)
    # A conjugate variable's values go much further out than its quantiles can.
    if lift.logistic_scores:
        orders = orders_around(part.factors, expr, part.draw(1, np.random.default_rng(0)))
    return Growth(
        lambda u, state: log_sizes()(u, state),
        None if poles is None else lift.evaluator(poles),
        None if orders.min() == 2 else lambda u, state: orders[:, None],
        _is_exponential(part, expr),
    )


def _is_exponential(part: Part, expr: Expr) -> bool:
    """Say whether an expression may be the exp of something whose spread is itself unknown."""
    unbounded = (x for x in ancestry([expr]) if x.variables and x.range.high == np.inf)
    children = {f.variable for f in part.factors if len(f.variables) > 1}
    return any(
        name_of(x) in _EXPONENTIALS
        or (x in children and x.range.low > -np.inf)  # it is integrated by its log
        for x in unbounded
    )


def log_magnitude(expr: Expr) -> Expr:
    """Return the log of |expr| in a form that outlasts its overflow."""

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
    """Return, end to end, the continuous factors that divide and may change sign, if any."""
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

    The tables cannot tell, if its probability is too small for a float.
    """
    lost = np.zeros(expr.size, dtype=bool)
    divisions = (x for x in ancestry([expr]) if x.op in ("div", "power", "log") and x.variables)
    if any(x.args[-1].range.low <= 0 and (x.op != "power" or x.data < 0) for x in divisions):
        lost = orders_around(part.factors, expr, part.draw(1, np.random.default_rng(0))) == 0
    return lost


def has_unknown_tail(leaves: Mapping[Variable, Factor], expr: Expr) -> bool:
    """Say whether an expression grows with a prediction whose tail hangs on unknown parameters.

    Rare values of those, which no draw visits, can cost it its moments: few degrees of freedom, a
    small Weibull shape, or a large spread under an exp.
    """
    exps = [x for x in ancestry([expr]) if name_of(x) in _EXPONENTIALS and x.range.high == np.inf]
    for leaf in expr.variables & leaves.keys():
        prior = leaves[leaf]
        if np.isfinite(leaf.range[:2]).all() or not prior.variables - {leaf}:
            continue
        spreads = prior.location_scale[1].variables if prior.location_scale else prior.variables
        if spreads - {leaf} and any(leaf in x.variables for x in exps):
            return True
        if not _has_exponential_tail(prior, leaf):
            return True
    return False


def _has_exponential_tail(prior: Factor, variable: Variable) -> bool:
    """Say whether a log density has a term that falls at least linearly in its variable."""
    for _, statistic, base in expand(prior.log_density, {variable}):
        inner = base.args[0] if base.op in ("abs", "softplus", "exp", "gammaln") else base
        grows = not isinstance(statistic, str) and statistic >= 1
        if grows and variable in inner.variables and obstacle(inner, {variable}) is None:
            return True
    return False


def orders_around(factors: Sequence[Factor], expr: Expr, draw: PointDict) -> Array:
    """Return how many of each element's first two moments may exist, where quadrature cannot say.

    The variables are moved one element at a time, with the rest as they are in a draw. A moment
    that is lost given the rest is lost altogether. One that is not may still be.
    """
    orders = np.full(expr.size, 2)
    poles = denominators(expr)
    if poles is not None and denominators(poles) is not None:
        orders[:] = 1  # a pole within a denominator can hide its zero between two rungs
    exprs = [expr, log_magnitude(expr), *filter(None, [poles])]
    variables, skipped = in_order(expr.variables), np.zeros(expr.size, dtype=bool)
    for variable in variables:
        log_density = a.plus(*(a.total(f.log_density) for f in factors if variable in f.variables))
        links = incidence(expr, {variable: 0}, variable.size)
        used = np.unique(links.indices)
        probed = used[:: 1 + len(used) * len(variables) // MAX_ELEMENTS]
        skipped |= links[:, np.setdiff1d(used, probed)].sum(axis=1) > 0
        for element in probed:
            line = _Line(variable, int(element), draw)
            if variable.discrete:
                orders[line.is_infinite_somewhere(log_density, expr)] = 0
            if not (variable.discrete and np.isfinite(variable.range[:2]).all()):
                orders = np.minimum(orders, line.orders(log_density, *exprs))
    # Elements that were skipped are like the others, and are not trusted where those failed.
    return np.minimum(orders, np.where(skipped & (orders.min() < 2), 1, 2))


class _Line(NamedTuple):
    """One element of a variable on an unbounded scale, through a draw."""

    variable: Variable
    element: int
    draw: PointDict

    def orders(
        self, log_density: Expr, expr: Expr, log_size: Expr, poles: Expr | None = None
    ) -> Array:
        """Return how many of the expression's first two moments exist along the line."""
        low, high, *_ = self.variable.range
        value = flatten(self.draw[self.variable], 1)[self.element] + self.variable.discrete / 2
        value = np.clip(value, *inner_ends(self.variable.range))
        gaps = [sign * (value - end) for sign, end in ((1, low), (-1, high)) if np.isfinite(end)]
        with np.errstate(all="ignore"):
            centre = (
                np.log(np.abs(np.divide(*gaps) if len(gaps) == 2 else gaps[0])) if gaps else value
            )
        axis = Axis(self.variable.name, (True, True) if gaps else None)
        rays = rays_from(centre, 1 + np.abs(centre), [axis])

        def height(u: Array) -> Array:
            return self._rows(log_density, u)[0] + self._values(u[0])[1]

        def log_sizes(u: Array) -> Array:
            return log_sizes_of(np.abs(self._rows(expr, u)), partial(self._rows, log_size, u))

        with np.errstate(all="ignore"):
            top = height(centre[None])
            logs = height(rays.columns) - top
        integrand = Integrand(log_sizes, None if poles is None else partial(self._rows, poles))
        return finite_orders(rays, logs, lambda u: height(u) - top, integrand)

    def is_infinite_somewhere(self, log_density: Expr, expr: Expr) -> Array:
        """Say which elements divide by zero at a count that is possible: 0, 1 or an end."""
        low, high, *_ = self.variable.range
        counts = np.array([x for x in (low, high, 0, 1) if low <= x <= high and abs(x) < np.inf])
        possible = self._at(log_density, counts)[0] > -np.inf
        return ~np.isfinite(self._at(expr, counts)[:, possible]).all(axis=1)

    def _values(self, u: Array) -> tuple[Array, Array]:
        """Return the element's values, and the log of their slope. A rounded one is unknown."""
        low, high, discrete, _ = self.variable.range
        if np.isfinite(high - low):
            x, log_slope = low + (high - low) * special.expit(u), -np.abs(u)
        elif np.isfinite(low) or np.isfinite(high):
            x, log_slope = low + np.exp(u) if np.isfinite(low) else high - np.exp(u), u
        else:
            x, log_slope = u, np.zeros(u.shape)
        gap = np.minimum(x - low, high - x)
        if discrete:
            return np.floor(x), log_slope
        return np.where(gap > ROUGH * np.abs(x) + TINY, x, np.nan), log_slope

    def _rows(self, expr: Expr, u: Array) -> Array:
        return self._at(expr, self._values(u[0])[0])

    def _at(self, expr: Expr, x: Array) -> Array:
        variable = self.variable
        values = np.repeat(flatten(self.draw[variable], 1), len(x), axis=1)
        if variable.simplex:  # the rest of its row make room
            start = self.element - self.element % variable.shape[-1]
            values[start : start + variable.shape[-1]] *= (1 - x) / (1 - values[self.element])
        values[self.element] = x
        point = self.draw | {variable: values.reshape(*variable.shape, -1)}
        rows = np.broadcast_to(flatten(evaluate([expr], point)[0], 1), (expr.size, len(x)))
        return np.where(np.isnan(x), np.nan, rows)
