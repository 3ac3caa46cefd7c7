"""Find the marginal distribution of any expression of a solved model's variables."""

from functools import cache, partial

import numpy as np

from tableball.errors import NoExactSolution, Refusal, attempt
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.abruptness import residuals_in
from tableball.expr.elements import Elements
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, ancestry, evaluate, rebuilt, replace
from tableball.expr.ranges import ANYTHING
from tableball.factors import Factor
from tableball.marginals.atoms import Atoms
from tableball.marginals.counts import counted
from tableball.marginals.distribution import (
    Assembled,
    Distribution,
    WithoutMeans,
    one_by_one,
    selected,
)
from tableball.marginals.functions import Scalar, curve_of, moments_of
from tableball.marginals.growth import denominators, divides_by_zero
from tableball.marginals.lifting import abrupt_in, has_conditional, lifted, on_outer, sources_of
from tableball.marginals.mapped import Curve, ElementCurve, Mapped
from tableball.marginals.mixtures import mixed
from tableball.marginals.rounding import check_nodes, check_quantiles
from tableball.planning.part_plan import PartPlan
from tableball.solving.part import Part
from tableball.solving.solution import Solution

_COMPARISONS = ("eq", *a.INEQUALITIES)


def is_discrete(expr: Expr) -> bool:
    """Say whether an expression takes only separate values."""
    steps = {step for step in ancestry([expr]) if step.range.integer}
    return not any(isinstance(s, Variable) and s not in steps for s in ancestry([expr], steps))


class Marginals:
    """The marginals of one solution, each found once."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self._found: dict[Expr, Distribution] = {}

    def __call__(self, expr: Expr) -> Distribution:
        """Return the law of an expression's elements, or raise `NoExactSolution`."""
        if expr not in self._found:
            self._found[expr] = self._find(expr)
        return self._found[expr]

    def _find(self, expr: Expr) -> Distribution:
        if not expr.variables:
            return Atoms.certain(expr.data)
        if expr.op == "gather" and (
            expr.args[0].op in ("variable", "concat") or expr.args[0].size <= expr.size
        ):
            return selected(self(expr.args[0]), expr.data)
        if expr.op == "concat":
            sizes = [part.size for part in expr.args]
            sources, places = (
                np.repeat(range(len(sizes)), sizes),
                np.concatenate([np.arange(n) for n in sizes]),
            )
            return Assembled(lambda i: self(expr.args[i]), sources, places, is_discrete(expr))
        if isinstance(expr, Variable) and self._is_better_alone(expr):
            return one_by_one(partial(self._of_leaf, expr), expr.size, expr.discrete)
        part = self.solution.part_with(expr.variables)
        if all(variable.discrete for variable in expr.variables):
            law, lost = counted(part, expr), divides_by_zero(part, expr)
            return WithoutMeans(law, lost) if lost.any() else law
        block = part.block_for(expr)
        if block and not abrupt_in(part, expr) and (conditional := block.conditional(expr)):
            return mixed(part, conditional, expr.size)
        return self._by_element(part, expr)

    def _is_better_alone(self, variable: Variable) -> bool:
        """Say whether a leaf's elements are too many to solve together."""
        prior = self.solution.leaves.get(variable)
        if prior is None or variable.size == 1 or prior.log_density.shape != variable.shape:
            return False
        if variable in self.solution.network_leaves:
            return False
        plan = attempt(PartPlan.of, self.solution.factors_around({variable}))
        if isinstance(plan, Refusal) or variable not in plan.roles.eliminated:
            return True
        return isinstance(attempt(self.solution.part_with, [variable]), Refusal)

    def _of_leaf(self, leaf: Variable, place: int) -> Distribution:
        """Solve again with just one element of an unobserved leaf."""
        scalar, prior = Variable(leaf.name, (), leaf.range), self.solution.leaves[leaf]
        [log_density] = replace([prior.log_density], {leaf: layout.broadcast(scalar, leaf.shape)})
        element = Factor(
            leaf.name,
            Elements(lambda x: scalar not in x.variables)(log_density, place),
            "prior",
            scalar,
        )
        around = self.solution.factors_around(set(element.variables))
        return Marginals(Solution([*around, element]))(scalar)

    def _by_element(self, part: Part, expr: Expr) -> Distribution:
        pick = Elements(
            lambda x: isinstance(x, Variable) or has_conditional(part, x) or _is_deep(part, x)
        )
        discrete, abrupt = is_discrete(expr), bool(abrupt_in(part, expr))
        plain = expr.variables <= part.outer and not abrupt and denominators(expr) is None

        @cache
        def together() -> Array:
            return moments_of(part, expr, on_outer(part, expr))

        def build(place: int) -> Distribution:
            scalar = pick(expr, place)
            if not scalar.variables or discrete:
                return self._of_steps(scalar) if scalar.variables else self(scalar)
            lift, sources = cache(lambda: lifted(part, scalar)), sources_of(part, scalar)

            def check_rounding(ties: bool) -> None:
                if not any(x.shape or x is scalar for x in sources):
                    check_nodes(lift(), ties)

            def find_moments() -> Array:
                check_rounding(ties=False)
                found = together()[:, [place]] if plain else moments_of(part, scalar, lift())
                if not found[1] and any(x.op in ("maximum", "minimum") for x in ancestry([scalar])):
                    raise NoExactSolution("it is constant at every node, but may not be beyond")
                return found

            def find_curve() -> tuple[Curve, float]:
                [source, *others] = sources
                if not others and source is not scalar and not source.shape:
                    law = self(source)
                    error = float(law.accuracy(np.zeros(1, np.intp))[0])
                    check_quantiles(
                        partial(_value_at, scalar, source), ElementCurve(law).ppf, source.range
                    )
                    exprs = [scalar, *residuals_in(ancestry([scalar], [source]))]
                    functions = (partial(_value_at, x, source) for x in exprs)
                    return Mapped(ElementCurve(law), *functions), error
                check_rounding(ties=True)
                return curve_of(lift(), _axis_of(part, scalar))

            if len(sources) > 1 or sources[0].shape:
                lift()  # refuse now, and not at the first query, if there are too many dimensions
            return Scalar(find_moments, find_curve, scalar.range)

        law = one_by_one(build, expr.size, discrete)
        law.support(np.zeros(1, np.intp))
        return law

    def _of_steps(self, scalar: Expr) -> Distribution:
        """Return the law of an event, or of any function that only compares one quantity."""
        tests = {
            x
            for x in ancestry([scalar])
            if x.op in _COMPARISONS and not all(map(is_discrete, x.args))
        }
        tests &= set(ancestry([scalar], tests))
        sides = {arg for test in tests for arg in test.args if arg.variables}
        stand_in = Variable("subject", (), ANYTHING)
        swaps = {
            test: rebuilt(test, [stand_in if x.variables else x for x in test.args])
            for test in tests
        }
        cuts = [arg.data for test in tests for arg in test.args if not arg.variables]
        if len(tests) == 1 and len(sides) == 2:
            [test] = tests
            sides, swaps, cuts = {a.sub(*test.args)}, {test: a.apply(test.op, stand_in, 0.0)}, [0.0]
        [function] = replace([scalar], swaps)
        if (
            len(sides) != 1
            or function.variables != {stand_in}
            or not cuts
            or any(x.shape for x in sides)
        ):
            raise NoExactSolution("it is a step function of more than one continuous quantity")
        # The stretches between the cuts, and the cuts themselves, each have one value.
        law, ends = self(sides.pop()), np.unique(np.r_[np.nextafter(cuts, -np.inf), cuts])
        first = np.zeros(len(ends), np.intp)
        below, above = (
            np.r_[0, law.tail(first, ends, False), 1],
            np.r_[1, law.tail(first, ends, True), 0],
        )
        chances = np.maximum(np.where(below[1:] < 0.5, np.diff(below), -np.diff(above)), 0)
        [values] = evaluate([function], {stand_in: np.r_[ends, np.nextafter(ends[-1], np.inf)]})
        return Atoms.collected(values[None], chances[None], law.accuracy(first)[0])


def _is_deep(part: Part, x: Expr) -> bool:
    """Say whether `x` is a long computation on outer variables alone, best left in one piece."""
    return x.variables <= part.outer and len(ancestry([x])) > 200


def _value_at(scalar: Expr, source: Expr, x: Array) -> Array:
    return np.broadcast_to(evaluate([scalar], {source: x})[0], x.shape).copy()


def _axis_of(part: Part, scalar: Expr) -> int | None:
    """Return the quadrature's axis that an expression is a function of, if there is just one."""
    if not scalar.variables <= set(part.roles.integrated):
        return None
    if len(part.measure.axes) == 1:
        return 0
    variable = scalar.args[0] if scalar.op == "gather" else scalar
    return (
        part.coordinates.own_axis(variable, int(scalar.data or 0))
        if isinstance(variable, Variable)
        else None
    )
