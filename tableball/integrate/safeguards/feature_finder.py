"""Find the features of a density, by pattern matching on its expression.

A narrow mode can hide only behind an operation that repeats, such as a sine, or that levels off,
such as the exponential of a negative square, a sigmoid or a comparison. This module finds those
operations, and returns what is inside them: see `tableball.integrate.features`.

It knows operations by name. It finds nothing in an operation that is opaque to the library, or in
a bump that is spelled in a way not listed here. Such modes are left to the multi-start search.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from itertools import product

import numpy as np

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import obstacle
from tableball.expr.nodes import Expr, Variable, ancestry, constant, replace
from tableball.expr.terms import Term, expand
from tableball.expr.thresholds import sides_of
from tableball.integrate.features import FeatureKind
from tableball.integrate.safeguards.squares import SquareFinder

# An exponent is taken for a log density if it has a log within so many operations of its top.
LOG_DENSITY_DEPTH = 6
INVISIBLE_NATS = 1e-15  # a wave that moves the log density by less is lost in rounding
STEPS_PER_STAIR = 2.0  # of a rounding function, so that one node is clear of the stair's ends

_WAVES = {"sin", "cos", "tan", "j0", "j1", "jv"}
_REMAINDERS = {"remainder", "fmod"}
_STAIRS = {"floor", "trunc", "ceil", "around", "round", "rint", "floor_divide"}
_SMOOTH_STEPS = {"sigmoid", "erfc", "erf", "tanh", "arctan", "cosh"}
_PULSE_KINDS = {
    FeatureKind.RESIDUAL,
    FeatureKind.THRESHOLD,
    FeatureKind.KINK,
}  # of which a repeating pulse is made

type _Found = Iterator[tuple[FeatureKind, Expr]]


def features_in(
    log_densities: Iterable[Expr], variables: Set[Variable], closed: Set[Variable] = frozenset()
) -> dict[FeatureKind, Expr]:
    """Return the features that move with any of these variables, as one vector for each kind.

    Those that involve a `closed` variable are left out, since its closed form takes care of them.
    """
    found: dict[FeatureKind, dict[Expr, None]] = defaultdict(
        dict
    )  # each inner dict is an ordered set
    for log_density in log_densities:
        if not variables.isdisjoint(log_density.variables):
            for kind, feature in _FeatureFinder(variables).in_density(log_density):
                if feature.variables & variables and not feature.variables & closed:
                    found[kind][layout.unrepeated(feature)] = None
    return {kind: layout.concat(features) for kind, features in found.items()}


def has_phase_inside(features: Mapping[FeatureKind, Expr]) -> bool:
    """Say whether a phase lies inside another feature, as in a pulse that repeats."""
    steps = ancestry(features[kind] for kind in features.keys() & _PULSE_KINDS)
    return any(step.variables and name_of(step) in _WAVES | _REMAINDERS for step in steps)


def name_of(step: Expr) -> str:
    """Return an operation's name, which for a NumPy or SciPy function is the function's."""
    return getattr(step.data, "__name__", "map") if step.op == "map" else step.op


class _FeatureFinder:
    """Finds the features that move with some variables."""

    def __init__(self, variables: Set[Variable]) -> None:
        self.variables = variables
        self.squares = SquareFinder(variables)

    def _moves(self, x: Expr) -> bool:
        return not self.variables.isdisjoint(x.variables)

    def in_density(self, log_density: Expr) -> _Found:
        """Yield the features of a log density."""
        terms = expand(log_density, log_density.variables, nonlinear=False)
        terms = [term for term in terms if self._moves(term.base) and not _is_invisible(term)]
        for step in filter(self._moves, ancestry(term.base for term in terms)):
            yield from _phases(step)
        # Summing a discrete variable out makes a mixture of whatever shares a factor with it.
        if any(v.discrete for v in log_density.variables - self.variables):
            for components in _in_every_state(log_density):
                yield from self._of_components(components)
        # A constraint hides nothing, since the search is led by how far it is broken.
        bases = [term.base for term in terms if term.statistic != "condition"]
        steps = _outside_normal_tails(bases)
        # The log of a sigmoid, or of the gap between two, is concave: it is only a link function.
        outside_links = set(ancestry(bases, stop=set(filter(_is_plain_log, steps))))
        for step in filter(self._moves, steps):
            if name_of(step) in _SMOOTH_STEPS and step in outside_links:
                yield FeatureKind.RESIDUAL, step.args[0]
            yield from self._of_step(step)

    def _of_step(self, step: Expr) -> _Found:
        """Yield the features of an operation that levels off, and so can hide what is inside."""
        match name_of(step):
            case "exp" | "expm1":
                if self._contains_log(step.args[0], LOG_DENSITY_DEPTH):  # a density used as a bump
                    yield from self._of_components(step.args[0])
                else:  # exp(-r²)
                    yield from self._residuals(FeatureKind.RESIDUAL, step.args[0])
            case "logsumexp" | "logaddexp":  # a mixture
                for arg in step.args:
                    yield from self._of_components(arg)
            case "log1p":  # log(1 + r²), as in Student's t
                yield from self._residuals(FeatureKind.OUTLIER, step.args[0])
            case "log":  # log(γ² + r²)
                yield from self._relative_residuals(FeatureKind.OUTLIER, step.args[0])
            case "div":  # 1 / (γ² + r²)
                yield from self._relative_residuals(FeatureKind.RESIDUAL, step.args[1])
            case "power" | "pow" if step.op == "pow" or step.data < 0:  # (γ² + r²) ** -k
                yield from self._relative_residuals(FeatureKind.RESIDUAL, step.args[0])
            case "sign":
                yield FeatureKind.THRESHOLD, step.args[0]
            case op if op in (*a.INEQUALITIES, "maximum", "minimum"):
                kind = FeatureKind.THRESHOLD if op in a.INEQUALITIES else FeatureKind.KINK
                for left, right in product(*map(self._branches, step.args)):
                    yield from self._of_gap(kind, a.sub(left, right))

    def _branches(self, x: Expr) -> Sequence[Expr]:
        """Return `x`, or else its two sides if it is a tent such as min(1 + r, 1 - r).

        A tent has the same sign on either side of its top, but each of its sides changes sign.
        """
        is_tent = name_of(x) in ("maximum", "minimum") and all(map(self._moves, x.args))
        return x.args if is_tent else [x]

    def _of_gap(self, kind: FeatureKind, gap: Expr) -> _Found:
        """Yield the features of the difference between two things that are compared."""
        if gap.range.low < 0 < gap.range.high:
            yield kind, gap
            # In |r| < γ the gap has the same sign on both sides of the box, but r has not.
            yield from self._relative_residuals(FeatureKind.RESIDUAL, gap)

    def _contains_log(self, x: Expr, depth: int) -> bool:
        if not depth or not self._moves(x):
            return False
        if x.op in ("log", "gammaln"):
            return True
        return any(self._contains_log(arg, depth - 1) for arg in x.args)

    def _of_components(self, log_densities: Expr) -> _Found:
        """Yield the features of the log densities of a mixture's components."""
        if self.squares(log_densities):
            yield from self._residuals(FeatureKind.RESIDUAL, log_densities)
            return
        # Affine ones, as in a softmax, have no mode. And a mode can hide only where another
        # component explains the data in its stead, which a point mass does not.
        is_affine = not obstacle(log_densities, self.variables)
        if not is_affine and not _has_point_mass(log_densities):
            yield FeatureKind.COMPONENT, log_densities

    def _residuals(self, kind: FeatureKind, x: Expr, unit: Expr | None = None) -> _Found:
        """Yield the signed root of each square in a sum, scaled to 1 where its term is `unit`."""
        for term, root, power, _ in self.squares(x):
            size = a.apply("abs", term if unit is None else a.div(term, unit))
            yield kind, a.mul(a.apply("sign", root), a.power(size, 1 / power))

    def _relative_residuals(self, kind: FeatureKind, x: Expr) -> _Found:
        """Yield the residuals of a sum whose other terms set the unit: r / γ, for γ² + r²."""
        if squares := self.squares(x):
            zeros = {square.node: constant(np.zeros(square.node.shape)) for square in squares}
            [other_terms] = replace([x], zeros)
            if not a.equals(other_terms, 0):
                yield from self._residuals(kind, x, unit=other_terms)


def _in_every_state(log_density: Expr) -> Sequence[Expr]:
    """Return the two forms of rows that a discrete switch point decides, or else the rows."""
    if (found := sides_of([log_density])) is None:
        return [log_density]
    [sides] = found
    if not all(variable.discrete for variable in sides.position.variables):
        return [log_density]
    return [sides.passed, sides.ahead]


def _phases(step: Expr) -> _Found:
    """Yield the phase of an operation that repeats, or that jumps at regular intervals."""
    name = name_of(step)
    if name in _WAVES:
        yield FeatureKind.PHASE, step.args[-1]
    elif name in _REMAINDERS:
        yield FeatureKind.PHASE, a.mul(2 * np.pi, a.div(*step.args))
    elif name in _STAIRS and not all(x.range.integer for x in step.args):
        rounded = a.div(*step.args) if len(step.args) > 1 else step.args[0]
        yield FeatureKind.PHASE, a.mul(STEPS_PER_STAIR, rounded)
    elif name == "lookup" and not all(v.discrete for v in step.args[1].variables):
        yield FeatureKind.PHASE, step.args[1]


def _is_invisible(term: Term) -> bool:
    """Say whether a term is a wave too small to show in any figure."""
    if term.statistic != 1 or name_of(term.base) not in ("sin", "cos"):
        return False
    amplitude = max(-term.weight.range.low, term.weight.range.high)
    return amplitude * term.base.size < INVISIBLE_NATS


def _is_plain_log(step: Expr) -> bool:
    """Say whether an operation is a log, with no positive constant in it at which to level off."""
    if step.op not in ("log", "log_complement"):
        return False
    [inside] = step.args
    summands = inside.args if inside.op == "add" else ()
    return not any(not summand.variables and summand.range.positive for summand in summands)


def _has_point_mass(log_densities: Expr) -> bool:
    """Say whether a mixture's one fixed component rules some rows out, as in zero inflation."""
    joins = (step for step in ancestry([log_densities]) if step.op == "concat")
    fixed = [part for join in joins for part in join.args if not part.variables]
    return len(fixed) == 1 and fixed[0].range.low == -np.inf


def _outside_normal_tails(outputs: Sequence[Expr]) -> list[Expr]:
    """List the operations, but not those by which PyMC spells the log of a normal's tail.

    That is smooth and concave, though it is written as a switch on the standard score, with erfcx
    in one branch. The score itself is still searched.
    """
    steps = ancestry(outputs)
    uses_erfcx: set[Expr] = set()
    for step in steps:
        if name_of(step) == "erfcx" or not uses_erfcx.isdisjoint(step.args):
            uses_erfcx.add(step)
    tails = {x for x in uses_erfcx if x.op == "switch" and x.args[0].op in a.INEQUALITIES}
    scores = [score for tail in tails for score in tail.args[0].args]
    return ancestry([*outputs, *scores], stop=tails) if tails else steps
