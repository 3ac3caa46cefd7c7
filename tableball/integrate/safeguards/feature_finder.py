"""Find the phases, residuals and thresholds in a density, which set how finely it is scanned."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import obstacle
from tableball.expr.nodes import (
    Expr,
    Variable,
    ancestry,
    constant,
    replace,
)
from tableball.expr.terms import Term, expand
from tableball.integrate.features import Kind

MAX_DEPTH = 12  # of the sums and products between a square and the function that bends it
LOG_DEPTH = 6  # of the operations between a log density's terms and its top
MAX_COMPONENTS = 4  # in a squared distance. A longer sum is a misfit, and shows from afar
FAINT = 1e-15  # nats, which are lost in rounding

_WAVES = {"sin", "cos", "tan", "j0", "j1", "jv"}
_REMAINDERS = {"remainder", "fmod"}
_STAIRS = {"floor", "trunc", "ceil", "around", "round", "rint"}
_SMOOTH_STEPS = {"sigmoid", "erfc", "erf", "tanh", "arctan", "cosh"}
_SHAPES = {Kind.RESIDUAL, Kind.THRESHOLD, Kind.KINK}  # of which a repeating pulse is made

type Found = Iterator[tuple[Kind, Expr]]


def features_in(
    log_densities: Iterable[Expr], variables: Set[Variable], closed: Set[Variable] = frozenset()
) -> dict[Kind, Expr]:
    """Return, by kind and end to end, the features that move with any of these variables.

    Those that involve a `closed` variable are left out, since its closed form takes care of them.
    """
    found: dict[Kind, dict[Expr, None]] = defaultdict(dict)
    for log_density in log_densities:
        if not variables.isdisjoint(log_density.variables):
            for kind, feature in _Finder(variables).in_density(log_density):
                if feature.variables & variables and not feature.variables & closed:
                    found[kind][layout.unrepeated(feature)] = None
    return {kind: layout.concat(features) for kind, features in found.items()}


def name_of(step: Expr) -> str:
    """Return an operation's name, which for a NumPy or SciPy function is the function's."""
    return getattr(step.data, "__name__", "map") if step.op == "map" else step.op


class _Square(NamedTuple):
    """A term of a sum that is a multiple of |root|^power."""

    term: Expr
    root: Expr
    power: float
    node: Expr  # the power or the absolute value itself


class _Misfit(Exception):
    """A sum goes too deep to be a distance, as a recurrence does."""


class _Finder:
    def __init__(self, variables: Set[Variable]) -> None:
        self.variables = variables
        self._within = cache(self._squares)

    def squares(self, x: Expr) -> list[_Square]:
        """List the terms of `x` that are multiples of a square, or of an absolute value."""
        try:
            return self._within(x, MAX_DEPTH)
        except _Misfit:
            return []

    def _moves(self, x: Expr) -> bool:
        return not self.variables.isdisjoint(x.variables)

    def in_density(self, log_density: Expr) -> Found:
        """Yield the features of a log density."""
        terms = expand(log_density, log_density.variables, nonlinear=False)
        terms = [term for term in terms if self._moves(term.base) and not _is_faint(term)]
        for step in filter(self._moves, ancestry(term.base for term in terms)):
            yield from _phases(step)
        # A constraint hides nothing, since the search is led by how far it is broken.
        tops = [term.base for term in terms if term.statistic != "condition"]
        # Summing a discrete variable out makes a mixture of whatever shares a factor with it.
        if any(v.discrete for v in log_density.variables - self.variables):
            yield from self._components(log_density)
        steps = _outside_normal_tails(tops)
        # The log of a sigmoid, or of the gap between two, is concave: it is only a link function.
        logs = {
            x for x in steps if x.op in ("log", "log_complement") and not _has_background(x.args[0])
        }
        unlogged = set(ancestry(tops, logs))
        for step in filter(self._moves, steps):
            if name_of(step) in _SMOOTH_STEPS and step in unlogged:
                yield Kind.RESIDUAL, step.args[0]
            yield from self._of_step(step)

    def _of_step(self, step: Expr) -> Found:
        """Yield the features of an operation that levels off, and so can hide what is inside."""
        match name_of(step):
            case "exp" | "expm1":
                if self._holds_log(step.args[0], LOG_DEPTH):
                    yield from self._components(step.args[0])  # a density, used as a pulse
                else:
                    yield from self._residuals(Kind.RESIDUAL, step.args[0])
            case "logsumexp" | "logaddexp":
                for arg in step.args:
                    yield from self._components(arg)
            case "log1p":
                yield from self._residuals(Kind.OUTLIER, step.args[0])
            case "log":
                yield from self._beside_background(Kind.OUTLIER, step.args[0])
            case "div":
                yield from self._beside_background(Kind.RESIDUAL, step.args[1])
            case "power" | "pow" if step.op == "pow" or step.data < 0:
                yield from self._beside_background(Kind.RESIDUAL, step.args[0])
            case "sign":
                yield Kind.THRESHOLD, step.args[0]
            case op if op in (*a.INEQUALITIES, "maximum", "minimum"):
                gap = a.sub(*step.args)
                if gap.range.low < 0 < gap.range.high:
                    yield Kind.THRESHOLD if op in a.INEQUALITIES else Kind.KINK, gap
                    yield from self._beside_background(Kind.RESIDUAL, gap)

    def _holds_log(self, x: Expr, depth: int) -> bool:
        if not depth or not self._moves(x):
            return False
        return x.op in ("log", "gammaln") or any(self._holds_log(arg, depth - 1) for arg in x.args)

    def _components(self, logs: Expr) -> Found:
        """Yield the features of the log densities of a mixture's components."""
        if self.squares(logs):
            yield from self._residuals(Kind.RESIDUAL, logs)
        # An affine one has no peak, as in a softmax. A point mass is no background to hide on.
        elif obstacle(logs, self.variables) and not _has_point_mass(logs):
            yield Kind.COMPONENT, logs

    def _residuals(self, kind: Kind, x: Expr, unit: Expr | None = None) -> Found:
        """Yield the signed root of each square in a sum, in units that make the square 1."""
        for term, root, power, _ in self.squares(x):
            size = a.apply("abs", term if unit is None else a.div(term, unit))
            yield kind, a.mul(a.apply("sign", root), a.power(size, 1 / power))

    def _beside_background(self, kind: Kind, x: Expr) -> Found:
        """Do the same where the squares are measured against the rest, as in 1 / (r² + γ²)."""
        if squares := self.squares(x):
            zeros = {square.node: constant(np.zeros(square.node.shape)) for square in squares}
            [background] = replace([x], zeros)
            if not a.equals(background, 0):
                yield from self._residuals(kind, x, background)

    def _squares(self, x: Expr, depth: int) -> list[_Square]:
        if not self._moves(x):
            return []
        if not depth:
            raise _Misfit
        [first, *_] = x.args or [x]
        even = x.op == "abs" or (x.op == "power" and x.data > 0 and x.data % 2 == 0)
        if even and first.range.low < 0 < first.range.high:
            return [_Square(x, first, x.data or 1.0, x)]

        def within(position: int, wrap: Callable[[Expr], Expr], moved: bool) -> list[_Square]:
            return [
                square._replace(
                    term=wrap(layout.broadcast(square.term, x.args[position].shape)),
                    root=wrap(layout.broadcast(square.root, x.args[position].shape))
                    if moved
                    else square.root,
                )
                for square in self._within(x.args[position], depth - 1)
            ]

        match x.op:
            case "add" | "sub" | "complement":
                return [square for arg in x.args for square in self._within(arg, depth - 1)]
            case "require":
                return self._within(x.args[1], depth - 1)
            case "switch":
                return [square for arg in x.args[1:] for square in self._within(arg, depth - 1)]
            case "mul" | "weigh":
                left = within(0, partial(a.mul, x.args[1]), False)
                return left + within(1, partial(a.mul, x.args[0]), False)
            case "div":
                return within(0, lambda term: a.div(term, x.args[1]), False)
            case "power" if x.data > 0:
                raised = within(0, lambda term: a.power(a.apply("abs", term), x.data), False)
                return [square._replace(power=square.power * x.data) for square in raised]
            case "pow":  # whatever the power, |r / width|^k turns where r / width is about 1
                return self._within(first, depth - 1)
            case "gather":
                return within(0, lambda part: layout.gather(part, x.data), True)
            case "concat":
                return [s for i in range(len(x.args)) for s in within(i, _placer(x, i), True)]
            case "sum" if first.size <= MAX_COMPONENTS * x.size:
                places = np.moveaxis(layout.positions(first.shape), x.data, range(len(x.data)))
                picks = (partial(layout.gather, index=i) for i in places.reshape(-1, *x.shape))
                return [square for pick in picks for square in within(0, pick, True)]
        return []


def _placer(joined: Expr, position: int) -> Callable[[Expr], Expr]:
    """Return a function that puts one part of a concatenation in its place, among zeros."""
    zeros = [constant(np.zeros(part.size)) for part in joined.args]
    return lambda part: layout.concat([*zeros[:position], part, *zeros[position + 1 :]])


def _has_background(x: Expr) -> bool:
    return x.op == "add" and any(not arg.variables and arg.range.positive for arg in x.args)


def _has_point_mass(logs: Expr) -> bool:
    """Say whether a mixture has a fixed component that rules some rows out, as a zero does."""
    joins = (step for step in ancestry([logs]) if step.op == "concat")
    fixed = [part for join in joins for part in join.args if not part.variables]
    return len(fixed) == 1 and fixed[0].range.low == -np.inf


def _is_faint(term: Term) -> bool:
    """Say whether a term is a wave too small to show in any figure."""
    if term.statistic != 1 or name_of(term.base) not in ("sin", "cos"):
        return False
    return max(-term.weight.range.low, term.weight.range.high) * term.base.size < FAINT


def _phases(step: Expr) -> Found:
    name = name_of(step)
    if name in _WAVES:
        yield Kind.PHASE, step.args[-1]
    elif name in _REMAINDERS:
        yield Kind.PHASE, a.mul(2 * np.pi, a.div(*step.args))
    elif name in (*_STAIRS, "floor_divide") and not all(x.range.integer for x in step.args):
        # Two nodes on each stair, so that one is clear of its ends.
        yield Kind.PHASE, a.mul(2.0, a.div(*step.args) if len(step.args) > 1 else step.args[0])
    elif name == "lookup" and not all(v.discrete for v in step.args[1].variables):
        yield Kind.PHASE, step.args[1]


def _outside_normal_tails(tops: Sequence[Expr]) -> list[Expr]:
    """List the operations, but not those by which PyMC spells the log of a normal's tail.

    That is smooth and concave, though it is written as a switch between bumps.
    """
    steps = ancestry(tops)
    behind: set[Expr] = set()
    for step in steps:
        if name_of(step) == "erfcx" or not behind.isdisjoint(step.args):
            behind.add(step)
    tails = {step for step in behind if step.op == "switch" and step.args[0].op in a.INEQUALITIES}
    scores = [score for tail in tails for score in tail.args[0].args]
    return ancestry([*tops, *scores], tails) if tails else steps


def has_phase_inside(features: Mapping[Kind, Expr]) -> bool:
    """Say whether a phase lies inside another feature, as in a pulse that repeats."""
    steps = ancestry(features[kind] for kind in features.keys() & _SHAPES)
    return any(step.variables and name_of(step) in _WAVES | _REMAINDERS for step in steps)
