"""Find which elements of a part's vectors should have roles of their own.

There are two reasons to cut a vector. Its elements may be separate problems, as five success rates
with a logit-normal prior are. Or the model may use them differently, as when only b[0] is an
exponent and the rest are slopes.
"""

from collections.abc import Iterator, Sequence

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from tableball import limits
from tableball.expr.elements import is_elementwise
from tableball.expr.incidence import incidence, starts_of
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, ancestry, in_order
from tableball.factors import Factor
from tableball.integrate.integrators import max_dimensions
from tableball.planning.part_plan import PartPlan
from tableball.planning.parts import variables_of

type Partition = dict[Variable, Array]
"""For each vector to be cut, a label for each element. Those with one label stay together."""


def partition_of(plan: PartPlan) -> Partition:
    """Return a way to cut a part's vectors that may leave less to integrate, or an empty one."""
    vectors = [prior.variable for prior in plan.factors if prior.variable and _can_be_cut(prior)]
    if not any(variable in plan.roles.integrated for variable in vectors):
        return {}
    if plan.roles.dimensions <= limits.MAX_PIECES * max_dimensions():
        components = _components(plan.factors)
        if by_problem := _useful({variable: components[variable] for variable in vectors}):
            return by_problem
    integrated = [variable for variable in vectors if variable in plan.roles.integrated]
    return _useful({variable: _by_use(variable, plan.factors) for variable in integrated})


def _can_be_cut(prior: Factor) -> bool:
    """Say whether a variable is a continuous vector, whose prior has a term for each element."""
    variable = prior.variable
    assert variable is not None
    if variable.discrete or variable.simplex or variable.size == 1 or prior.atoms:
        return False
    return prior.log_density.shape == variable.shape and is_elementwise(prior.log_density)


def _useful(partition: Partition) -> Partition:
    """Keep the vectors that would be cut into more than one piece, but not too many."""
    return {
        variable: labels
        for variable, labels in partition.items()
        if 1 < len(np.unique(labels)) <= limits.MAX_PIECES
    }


def _components(factors: Sequence[Factor]) -> Partition:
    """Label each element by its connected component, where any row of a factor links its own."""
    variables = in_order(variables_of(factors))
    starts, count = starts_of(variables)
    rows = [_links(factor.log_density, starts, count) for factor in factors]
    for prior in factors:  # a variable that cannot be cut holds all its elements together
        if prior.variable and not _can_be_cut(prior):
            rows.append(_one_row(starts[prior.variable] + np.arange(prior.variable.size), count))
    links = sparse.vstack(rows, "csr")
    _, labels = connected_components(links.T @ links, directed=False)
    return {v: labels[starts[v] : starts[v] + v.size] for v in variables}


def _links(log_density: Expr, starts: dict[Variable, int], count: int) -> sparse.csr_array:
    """Return which elements each row involves. One that is not elementwise counts as one row."""
    if is_elementwise(log_density):
        return incidence(log_density, starts, count)
    used = [starts[v] + places for v in log_density.variables for places in _uses(v, log_density)]
    return _one_row(np.concatenate(used), count)


def _one_row(columns: Array, count: int) -> sparse.csr_array:
    return sparse.csr_array(np.bincount(columns, minlength=count)[None] > 0, dtype=float)


def _uses(variable: Variable, log_density: Expr) -> Iterator[Array]:
    """Yield the elements that each operation on a variable reads."""
    for step in ancestry([log_density]):
        if variable in step.args:
            yield np.unique(step.data) if step.op == "gather" else np.arange(variable.size)


def _by_use(variable: Variable, factors: Sequence[Factor]) -> Array:
    """Give one label to the elements that are read by just the same operations."""
    labels = np.zeros(variable.size, dtype=np.intp)
    for factor in factors:
        if factor.variable is not variable and variable in factor.variables:
            for places in _uses(variable, factor.log_density):
                labels[places] += labels.max() + 1
                labels = np.unique(labels, return_inverse=True)[1]
    return labels
