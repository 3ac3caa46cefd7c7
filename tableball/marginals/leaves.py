"""Solve for one element of a leaf: a variable that no evidence depends on.

A leaf is left out of the solution, and is put back when it is asked for. If it has many elements
that no block eliminates, each adds a dimension. But they are independent given their parents, so
each can be put back alone.
"""

from tableball.errors import Refusal, attempt
from tableball.expr import layout
from tableball.expr.elements import Elements
from tableball.expr.nodes import Variable, replace
from tableball.planning.part_plan import PartPlan
from tableball.solving.solution import Solution


def is_separable_leaf(solution: Solution, variable: Variable) -> bool:
    """Say whether a variable is a leaf with several elements, each with its own log density.

    A leaf of a discrete network is not counted, since one pass serves all of those at once.
    """
    prior = solution.leaves.get(variable)
    if prior is None or variable.size == 1 or prior.log_density.shape != variable.shape:
        return False
    return variable not in solution.network_leaves


def would_be_eliminated(solution: Solution, leaf: Variable) -> bool:
    """Say whether a block would take the whole of a leaf. This plans, and does not solve."""
    plan = attempt(PartPlan.of, solution.factors_around({leaf}))
    return not isinstance(plan, Refusal) and leaf in plan.roles.eliminated


def with_one_element(solution: Solution, leaf: Variable, place: int) -> tuple[Solution, Variable]:
    """Return a solution in which a scalar stands for one element of a leaf, and that scalar."""
    scalar, prior = Variable(leaf.name, (), leaf.range), solution.leaves[leaf]
    [log_densities] = replace([prior.log_density], {leaf: layout.broadcast(scalar, leaf.shape)})
    pick = Elements(lambda x: scalar not in x.variables)
    own_prior = prior.of_elements(scalar, pick(log_densities, place))
    return Solution([*solution.factors_around(set(own_prior.variables)), own_prior]), scalar
