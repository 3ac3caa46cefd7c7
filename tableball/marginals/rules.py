"""Choose how to find the marginal distribution of an expression.

`RULES` lists the methods in order, and the first that applies gives the answer. A rule takes the
solution's `Marginals` and an expression. It returns a `Distribution`, or None if it does not apply.
If it applies and cannot answer, it raises `NoExactSolution`, and no later rule is tried.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np

from tableball import allowance, limits
from tableball.errors import Refusal, RefusalKind, attempt
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable
from tableball.marginals import leaves
from tableball.marginals.augmentation import abrupt_in
from tableball.marginals.by_element import ByElement
from tableball.marginals.choices import chosen_conditional
from tableball.marginals.comparisons import events, of_comparison, of_pairs
from tableball.marginals.contests import as_victory, standings_of
from tableball.marginals.continuous_functions import continuous_elements, element_picker
from tableball.marginals.discrete import Atoms, Discrete
from tableball.marginals.distribution import Distribution
from tableball.marginals.empirical import checked, from_weighted_draws, sampled_moments
from tableball.marginals.enumeration import enumerated
from tableball.marginals.new_counts import new_count
from tableball.marginals.plates.marginal import event_on_plate, on_plate
from tableball.marginals.prediction_tails import exponential_parameters
from tableball.marginals.rao_blackwell import conditional_mixture
from tableball.marginals.shared_conditionals import SharedConditionals
from tableball.marginals.step_functions import is_discrete, of_step_function
from tableball.solving.solution import Solution


class Marginals:
    """The marginals of one solution, each found once."""

    def __init__(self, solution: Solution) -> None:
        self.solution = solution
        self.conditionals = SharedConditionals()
        self._found: dict[Expr, Distribution] = {}

    def __call__(self, expr: Expr) -> Distribution:
        """Return the distribution of an expression's elements, or raise `NoExactSolution`."""
        if expr not in self._found:
            for rule in RULES:
                if (answer := rule(self, expr)) is not None:
                    self._found[expr] = self._with_tails_checked(expr, answer)
                    break
        return self._found[expr]

    def _with_tails_checked(self, expr: Expr, found: Distribution) -> Distribution:
        """Give a prediction no moment that an exp among its parameters is known to lack.

        Its own nodes, or its window, cannot show that: the exp overflows long before its mass is
        felt. A Poisson count for a new group, whose spread is unknown, is such.
        """
        if not (exps := exponential_parameters(self.solution, expr)):
            return found

        @cache
        def order() -> int:
            outcomes = (attempt(lambda x: self(x).moments(np.arange(x.size)), x) for x in exps)
            known = [x[:2] for x in outcomes if not isinstance(x, Refusal)]
            return min((int(np.isfinite(x).all(axis=1).sum()) for x in known), default=2)

        def moments(elements: Array) -> Array:
            return checked(found.moments(elements), np.full(len(elements), order()))

        numbers, places = np.zeros(expr.size, np.intp), np.arange(expr.size)
        return ByElement(lambda _: found, numbers, places, found.discrete, moments)


def constant(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Give each element of a constant its one value."""
    if expr.variables:
        return None
    return Discrete(Atoms(expr.data.reshape(-1, 1), np.ones((expr.size, 1))))


def selection(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Read x[index] from the marginal of x, unless that would compute more than is asked for."""
    if expr.op != "gather":
        return None
    [whole] = expr.args
    if whole.op not in ("variable", "concat") and whole.size > expr.size:
        return None
    return ByElement.selecting(marginals(whole), expr.data)


def concatenation(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Lay the marginals of the pieces end to end."""
    if expr.op != "concat":
        return None
    sizes = [piece.size for piece in expr.args]
    numbers = np.repeat(np.arange(len(sizes)), sizes)
    places = np.concatenate([np.arange(size) for size in sizes])
    return ByElement(lambda k: marginals(expr.args[k]), numbers, places, is_discrete(expr))


def greatest_element(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Find the chance that an element equals the maximum, by one integral for each contest."""
    victory = as_victory(expr)
    if victory is None or marginals.solution.is_sampled(expr.variables):
        return None
    array, contests, places = victory
    found = attempt(standings_of, marginals.solution, marginals, array, contests)
    if not isinstance(found, Refusal):
        chance = found.probability[places]
        return events(chance, 1 - chance, found.probability_error[places].max())
    if contests.shape[1] != 2:
        raise found.exception()
    rivals = np.empty(array.size, np.intp)
    rivals[contests] = contests[:, ::-1]
    sides = (layout.gather(array, each.reshape(expr.shape)) for each in (places, rivals[places]))
    return marginals(a.apply("ge", *sides))


def function_of_a_plate(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Use the nodes of each group's own integral, for all the groups at once."""
    solution = marginals.solution
    if not solution.has_plate:
        return None
    parts, restored = solution.sources_of(expr.variables)
    if len(parts) != 1 or restored or all(variable.discrete for variable in expr.variables):
        return None
    [part] = parts
    if part.plate is None or part.block_for(expr) is not part.plate:
        return None
    if is_discrete(expr):
        return event_on_plate(part, expr)
    if part.sampled:
        return on_plate(part, expr, cache(partial(from_weighted_draws, solution, expr)))
    return on_plate(part, expr, cache(partial(continuous_elements, marginals, part, expr)))


def weighted_draws(marginals: Marginals, expr: Expr) -> Distribution | None:
    """On the importance route, use weighted values, unless a block can do better."""
    solution = marginals.solution
    if not solution.is_sampled(expr.variables):
        return None
    [part, *others], restored = solution.sources_of(expr.variables)
    if not (others or restored):
        if all(variable.discrete for variable in expr.variables):
            return None
        block = part.block_for(expr)
        if block is not None and (conditional := block.conditional(expr)) is not None:
            return conditional_mixture(
                part,
                conditional,
                expr.size,
                partial(sampled_moments, solution, part, expr, conditional),
            )
    return from_weighted_draws(solution, expr)


def unobserved_count(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Average an unobserved count's probabilities over the nodes that its parents already have."""
    if not (isinstance(expr, Variable) and expr.discrete and expr in marginals.solution.leaves):
        return None
    may_apply = expr.size > 1 or marginals.solution.has_plate
    return new_count(marginals.solution, expr) if may_apply else None


def separable_leaf(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Solve for an unobserved vector whole if a block can take it, and otherwise by element."""
    solution = marginals.solution
    if not (isinstance(expr, Variable) and leaves.is_separable_leaf(solution, expr)):
        return None
    if leaves.would_be_eliminated(solution, expr):
        rule = function_of_discrete_variables if expr.discrete else rao_blackwellised_mixture
        if isinstance(whole := attempt(rule, marginals, expr), Distribution):
            return whole

    parts, _ = solution.sources_of([expr])  # which are solved again for each element
    allowance.foresee(expr.size * sum(part.plan.operations for part in parts))

    def of_element(place: int) -> Distribution:
        smaller, scalar = leaves.with_one_element(solution, expr, place)
        return Marginals(smaller)(scalar)

    return ByElement.of_scalars(of_element, expr.size, expr.discrete)


def function_of_discrete_variables(marginals: Marginals, expr: Expr) -> Distribution | None:
    """List the values and add up their probabilities."""
    if not all(variable.discrete for variable in expr.variables):
        return None
    return enumerated(marginals.solution.part_with(expr.variables), expr)


def rao_blackwellised_mixture(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Average a block's conditional distribution over the outer variables."""
    part = marginals.solution.part_with(expr.variables)
    block = part.block_for(expr)
    if abrupt_in(part, expr):
        return None
    conditional = block and marginals.conditionals.of(part, block, expr)
    conditional = conditional or chosen_conditional(part, expr)
    return None if conditional is None else conditional_mixture(part, conditional, expr.size)


def comparison(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Find the chance of x > y given the outer variables, for all the elements at once."""
    found = attempt(of_comparison, marginals.solution.part_with(expr.variables), expr)
    if not isinstance(found, Refusal):
        return found
    if found.kind is RefusalKind.OVER_BUDGET or expr.size > limits.MAX_PIECES:
        raise found.exception()  # since one element at a time would be slower still
    return None


def independent_pairs(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Convolve the two sides of a difference or a ratio, for all the elements at once."""
    part = marginals.solution.part_with(expr.variables)
    return of_pairs(part, expr, partial(continuous_elements, marginals, part, expr))


def step_function(marginals: Marginals, expr: Expr) -> Distribution | None:
    """Read an event such as x > 0, or a function of such, from the cdf of what it compares."""
    if not is_discrete(expr):
        return None
    pick = element_picker(marginals.solution.part_with(expr.variables))

    def of_element(place: int) -> Distribution:
        scalar = pick(expr, place)
        return of_step_function(marginals, scalar) if scalar.variables else marginals(scalar)

    first = of_element(0)  # so that a refusal comes now, and not at a query
    return ByElement.of_scalars(lambda k: of_element(k) if k else first, expr.size, discrete=True)


def continuous_function(marginals: Marginals, expr: Expr) -> Distribution:
    """Integrate anything else, with an auxiliary axis for each eliminated scalar that it needs."""
    return continuous_elements(marginals, marginals.solution.part_with(expr.variables), expr)


RULES: list[Callable[[Marginals, Expr], Distribution | None]] = [
    constant,
    selection,
    concatenation,
    greatest_element,
    function_of_a_plate,
    weighted_draws,
    unobserved_count,
    separable_leaf,
    function_of_discrete_variables,
    rao_blackwellised_mixture,
    comparison,
    independent_pairs,
    step_function,
    continuous_function,
]
