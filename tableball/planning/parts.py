"""Cut a model into parts that can be solved apart."""

from collections import Counter
from collections.abc import Iterable, Sequence

from scipy.cluster.hierarchy import DisjointSet

from tableball.expr import algebra as a
from tableball.expr.nodes import Variable, constant
from tableball.factors import Factor


def without_leaves(factors: Sequence[Factor]) -> tuple[list[Factor], dict[Variable, Factor]]:
    """Set aside the variables that no evidence depends on: a Bayesian network's barren nodes.

    Return the other factors, and each such leaf's prior, which integrates to one.
    """
    uses = Counter(variable for factor in factors for variable in factor.variables)
    kept, leaves = [], {}
    for factor in reversed(factors):
        if factor.variable is None or factor.draw is None or uses[factor.variable] > 1:
            kept.append(factor)
            continue
        leaves[factor.variable] = factor
        uses.subtract(factor.variables)
        # A leaf integrates to one only where its parameters are valid, and elsewhere to zero.
        for condition in factor.valid:
            if not a.equals(condition, 1):
                kept.append(Factor(factor.name, a.require(constant(0.0), condition), "prior"))
                uses.update(kept[-1].variables)
    return kept[::-1], dict(reversed(leaves.items()))


def connected(factors: Sequence[Factor]) -> list[list[Factor]]:
    """Return the connected components of the factor graph. Constants make one more group."""
    sets = DisjointSet(v for factor in factors for v in factor.variables)
    for factor in factors:
        for variable in factor.variables:
            sets.merge(variable, next(iter(factor.variables)))
    groups: dict[Variable | None, list[Factor]] = {}
    for factor in factors:
        root = sets[next(iter(factor.variables))] if factor.variables else None
        groups.setdefault(root, []).append(factor)
    return list(groups.values())


def variables_of(factors: Iterable[Factor]) -> frozenset[Variable]:
    """Return the variables that any of the factors involves."""
    return frozenset().union(*(factor.variables for factor in factors))
