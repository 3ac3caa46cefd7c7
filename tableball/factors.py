"""The pieces that a model's joint density is the product of."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from tableball.expr.covariances import with_fixed_factors
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable

type Draw = Callable[[PointDict, int, np.random.Generator], Array]
type Kind = Literal["prior", "improper", "observed", "potential"]
type Extract = Callable[[Array, PointDict], Array]


class Whole(NamedTuple):
    """A free variable, such as a covariance matrix, that is built from simpler ingredients."""

    name: str
    # Returns one ingredient, given values of the whole and of the earlier variables. It is NaN
    # where the whole has an impossible value.
    extract: Extract


@dataclass(frozen=True, eq=False)
class Factor:
    """The log density of one variable given its parents, or one Potential."""

    name: str
    log_density: Expr  # summed over its elements
    kind: Kind
    variable: Variable | None = None  # the free variable whose prior this is
    valid: tuple[Expr, ...] = ()  # what the prior's parameters must satisfy
    location_scale: tuple[Expr, Expr] | None = None  # if the prior is of such a family
    basis: Any = None  # if the variable is solved in fewer coordinates, maps those to its values
    ingredient_of: Whole | None = None  # if the variable is not one of the model's own
    atoms: bool = False  # whether a continuous variable takes some exact values too
    # Draws the variable given its parents. Only a prior that integrates to one has this.
    draw: Draw | None = None
    stratified_draw: Draw | None = None  # the same, but visiting a mixture's components equally

    @property
    def is_evidence(self) -> bool:
        """Whether it is an observation or a Potential, and so may be tempered."""
        return self.kind in ("observed", "potential")

    def of_elements(self, variable: Variable, log_density: Expr) -> "Factor":
        """Return the prior of some of a vector's elements, as a variable of their own.

        It keeps all that does not describe the whole vector. Having no `draw`, it is never a leaf.
        """
        return replace(
            self,
            name=variable.name,
            log_density=log_density,
            variable=variable,
            valid=(),
            location_scale=None,
            basis=None,
            draw=None,
            stratified_draw=None,
        )

    @cached_property
    def factorised(self) -> Expr:
        """The log density, with each covariance factorised once if only its scales vary."""
        return with_fixed_factors(self.log_density)

    @cached_property
    def variables(self) -> frozenset[Variable]:
        """The free variables that it involves."""
        own = [] if self.variable is None else [self.variable]
        return self.log_density.variables.union(own)


def priors_of(factors: Iterable[Factor]) -> dict[Variable, Factor]:
    """Return each free variable's prior."""
    return {factor.variable: factor for factor in factors if factor.variable is not None}
