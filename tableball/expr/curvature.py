"""Prove that an expression is concave, or a polynomial of low degree.

The rules are those of disciplined convex programming: each operation's curvature follows from its
arguments'. What they do not cover is neither convex nor concave, so a proof is never wrong.
The curvature of each product's log is followed too, as in disciplined geometric programming, since
a function whose log is convex is itself convex (Boyd and Vandenberghe 2004, "Convex Optimization",
section 3.5).
"""

from collections.abc import Set
from functools import partial
from math import inf
from typing import NamedTuple

from tableball.expr import algebra as a
from tableball.expr.nodes import Expr, Variable, fold
from tableball.expr.terms import expand

_SUMS = ("add", "joint", "sum", "cumsum", "gather", "concat")
_RISING_CONVEX = ("exp", "softplus", "maximum", "max", "logaddexp", "logsumexp")
_RISING_CONCAVE = ("log", "log1p", "log_ndtr", "minimum", "min")


class Curvature(NamedTuple):
    """What is proved of every element, as a function of the variables."""

    convex: bool = False
    concave: bool = False

    @property
    def affine(self) -> bool:
        """Whether it is both."""
        return self.convex and self.concave

    def negated(self) -> "Curvature":
        """Return the curvature of minus the expression."""
        return Curvature(self.concave, self.convex)


_AFFINE = Curvature(True, True)


class _Proof(NamedTuple):
    """The curvature of an expression, and of the log of its magnitude.

    Nothing is proved of that log unless each element keeps to one sign.
    """

    itself: Curvature
    of_log: Curvature


def curvature(expr: Expr, variables: Set[Variable] | None = None) -> Curvature:
    """Return what can be proved of an expression's curvature in some variables, by default all."""
    [proof] = fold([expr], partial(_proof, variables or expr.variables), {})
    return proof.itself


def is_log_concave(log_density: Expr, variables: Set[Variable] | None = None) -> bool:
    """Say whether a log density is sure to be concave in some variables, on a convex support."""
    variables = variables or log_density.variables
    # Like terms are gathered first, since data can make up for a prior that is not log-concave.
    for term in expand(log_density, variables):
        base = term.base
        if variables.isdisjoint(base.variables):
            continue
        if term.statistic != "condition":
            if not curvature(term.value(), variables).concave:
                return False
        elif base.op not in a.INEQUALITIES or not curvature(a.sub(*base.args), variables).concave:
            return False
    return True


def degree(expr: Expr) -> float:
    """Return a bound on an expression's degree as a polynomial, which is inf if it is not one."""
    return fold([expr], _degree, {})[0]


def _proof(variables: Set[Variable], step: Expr, args: list[_Proof]) -> _Proof:
    if variables.isdisjoint(step.variables):
        return _Proof(_AFFINE, _AFFINE)
    convex, concave = _curvature(variables, step, [arg.itself for arg in args])
    of_log = _curvature_of_log(variables, step, args)
    if of_log.convex:
        convex, concave = convex or step.range.low >= 0, concave or step.range.high <= 0
    if step.op == "log1mexp":  # log(1 - exp(-exp(t))) is a Gumbel's log CDF, so rising and concave
        concave = concave or args[0].of_log.concave
    return _Proof(Curvature(convex, concave), of_log)


def _curvature_of_log(variables: Set[Variable], step: Expr, args: list[_Proof]) -> Curvature:
    logs = [arg.of_log for arg in args]
    match step.op, step.args:
        case "exp", _:
            return args[0].itself
        case "mul" | "gather", _:
            return _of_sum(logs)
        case "div", _:
            return _of_sum([logs[0], logs[1].negated()])
        case "power", _:
            return _scaled(logs[0], step.data, step.data)
        case "pow", (base, exponent) if base.range.low >= 0:
            if variables.isdisjoint(exponent.variables):
                return _scaled(logs[0], exponent.range.low, exponent.range.high)
    return Curvature()


def _curvature(variables: Set[Variable], step: Expr, args: list[Curvature]) -> Curvature:
    def fixed(x: Expr) -> bool:
        return variables.isdisjoint(x.variables)

    if step.op == "variable":
        return _AFFINE
    match step.op, step.args:
        case op, _ if op in _SUMS:
            return _of_sum(args)
        case "sub", _:
            return _of_sum([args[0], args[1].negated()])
        case "complement", _:
            return args[0].negated()
        case "switch", (condition, _, _) if fixed(condition):
            return _of_sum(args[1:])
        case "mul" | "weigh", (factor, _) if fixed(factor):
            return _scaled(args[1], factor.range.low, factor.range.high)
        case "mul" | "weigh" | "div", (_, factor) if fixed(factor):
            return _scaled(args[0], factor.range.low, factor.range.high)
        case "matmul", (left, right) if fixed(left) or fixed(right):
            factor = left if fixed(left) else right
            return _scaled(_of_sum(args), factor.range.low, factor.range.high)
        case "solve", (matrix, _) if fixed(matrix):
            return _scaled(args[1], -inf, inf)
        case "linear", _:
            return _scaled(args[0], step.data.min(), step.data.max())
        case op, _ if op in _RISING_CONVEX:
            return Curvature(convex=_of_sum(args).convex)
        case op, _ if op in _RISING_CONCAVE:
            return Curvature(concave=_of_sum(args).concave)
        case "log_complement" | "log1mexp", _:
            return Curvature(concave=args[0].convex)
        case "log_ndtr_gap", _:  # by Prékopa's theorem, as the integral of a log-concave density
            return Curvature(concave=_of_sum(args).affine)
        case "abs", _:
            return Curvature(convex=args[0].affine)
        case "gammaln", (x,) if x.range.low >= 0:
            return Curvature(convex=args[0].affine)
        case "power", (x,):
            return _of_power(args[0], step.data, x.range.low >= 0)
    return Curvature()


def _of_sum(terms: list[Curvature]) -> Curvature:
    return Curvature(all(term.convex for term in terms), all(term.concave for term in terms))


def _scaled(x: Curvature, low: float, high: float) -> Curvature:
    """Return the curvature after multiplying by constants that lie between these two."""
    if x.affine or low >= 0:
        return x
    return x.negated() if high <= 0 else Curvature()


def _of_power(base: Curvature, exponent: float, never_negative: bool) -> Curvature:
    if not never_negative:
        return Curvature(convex=base.affine and exponent > 0 and exponent % 2 == 0)
    if 0 < exponent < 1:
        return Curvature(concave=base.concave)
    return Curvature(convex=base.convex if exponent > 0 else base.concave)


def _degree(step: Expr, args: list[float]) -> float:
    if not step.variables:
        return 0
    match step.op:
        case "variable":
            return 1
        case op if op in (*_SUMS, "sub", "complement", "linear"):
            return max(args)
        case "mul" | "weigh":
            return sum(args)
        case "prod":
            return args[0] * step.args[0].size / step.size
        case "div" if args[1] == 0:
            return args[0]
        case "power" if step.data > 0 and step.data % 1 == 0:
            return args[0] * step.data
    return inf
