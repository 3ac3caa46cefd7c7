"""The questions that every block answers.

A block is a set of variables x whose terms in the log density involve only x and the outer
variables θ, and for which the integral of exp(terms) over x is known at any θ. Every method that
takes a `point` gets values of θ there, with a batch of them on the last axis.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence, Set
from types import MappingProxyType
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from scipy import special

from tableball.blocks.folds import Folds, LogRatios
from tableball.errors import NoExactSolution, Refusal
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable
from tableball.expr.pooling import pooled
from tableball.expr.terms import Term
from tableball.factors import Factor

type States = Mapping[Variable, range]
"""The values that each discrete variable's elements are summed over."""


class Split(NamedTuple):
    """A log density as a sum: the terms that a block takes, and what is free of its variables."""

    taken: list[Term]
    rest: list[Expr]


class Conditional(NamedTuple):
    """The distribution of each element of a continuous expression, given the outer variables."""

    family: Any  # with the methods of a SciPy distribution that is not frozen
    arguments: Callable[[PointDict], Array]  # the family's, by argument, element and point
    independent: bool  # whether the elements are
    # Whether some shapes leave the family no mean or no variance. It then needs SciPy's `numargs`.
    may_lack_moments: bool = False


class Outcomes(NamedTuple):
    """The distribution of each element of a discrete expression, given the outer variables."""

    # Returns the values stacked on their probabilities, each by element, outcome and point.
    at: Callable[[PointDict], Array]
    independent: Callable[[], bool]  # whether the elements are
    width: int  # as for a block
    cost: float


class QuantileMap(NamedTuple):
    """Writes some scalars as a function of as many independent scores: a Rosenblatt transform.

    Each function takes a point and a row of scores for each scalar, and returns a row for each.
    """

    values: Callable[[PointDict, Array], Array]
    # The scores are standard normal or else standard logistic, which reaches further into tails.
    normal_scores: bool = False
    # One minus the values, if that can be had without the rounding of a value that is near one.
    complements: Callable[[PointDict, Array], Array] | None = None


class Block(ABC):
    """Variables that are integrated or summed out, given the outer ones.

    A query that returns None has no closed form in this block.

    Attributes
    ----------
    variables : list of Variable
    states : mapping
        Of those that are discrete.
    width, cost
        For one point: the cells in the largest array that is held, and the operations in all.
    tolerance : float
        The error allowed in `log_mass` where there is mass, in nats. It is 0 for a closed form.
    """

    method: ClassVar[str]  # as a plan names it
    # Whether every term has an upper bound, so that only an improper prior can leave infinite mass.
    has_bounded_terms: ClassVar[bool] = False

    variables: list[Variable]
    states: States = MappingProxyType({})
    width: int
    cost: float
    tolerance = 0.0

    @abstractmethod
    def log_mass(self, point: PointDict) -> Array:
        """Return the log of the integral over the variables, which is +inf if it is improper."""

    @abstractmethod
    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> PointDict:
        """Return one joint draw for each of `count` points."""

    @abstractmethod
    def describe(self, variable: Variable, given: str) -> str:
        """Name a variable's distribution, followed by `given`: " given a, b", or else empty."""

    def log_mass_shares(self, point: PointDict) -> Array:
        """Return `log_mass` shared out among the elements, by variable and then by element.

        There is a row for each. The rows of any set of elements that no term links to the others
        add up to that set's own log mass.
        """
        raise NoExactSolution(f"a {self.method} block cannot give its log mass group by group")

    def mean_error(self, point: PointDict, weights: Array) -> float:
        """Return the error of `log_mass` over some weighted points, if it has a `tolerance`."""
        return 0.0

    def rounding_error(self, point: PointDict) -> float:
        """Return what the size of its constants costs at a point: in nats, and as much in sds."""
        return 0.0

    def has_conditional(self, expr: Expr) -> bool:
        """Say whether `conditional` has an answer. A block may have a quicker way to tell."""
        return self.conditional(expr) is not None

    def conditional(self, expr: Expr) -> Conditional | None:
        """Return the distribution of each element of a continuous expression."""
        return None

    def covariance(self, expr: Expr) -> Callable[[PointDict], Array] | None:
        """Return a function for the covariance matrix of an expression's elements, by point."""
        conditional = self.conditional(expr)
        if conditional is None or not conditional.independent:
            return None

        def diagonal(point: PointDict) -> Array:
            _, variances = conditional.family.stats(*conditional.arguments(point))
            return np.eye(expr.size)[..., None] * variances

        return diagonal

    def quantile_map(self, scalars: Sequence[Expr]) -> QuantileMap | None:
        """Return the joint distribution of some continuous scalars, as a function of scores."""
        conditional = self.conditional(layout.concat(scalars))
        if conditional is None or not conditional.independent:
            return None

        def values(point: PointDict, scores: Array) -> Array:
            return at_logistic_scores(conditional.family, scores, *conditional.arguments(point))

        return QuantileMap(values)

    def probabilities(self, point: PointDict, weights: Array) -> Array:
        """Return the probability of each of `states`, averaged over the points with weights.

        They are laid end to end, by variable and then by element.
        """
        return np.empty(0)

    def outcomes(self, expr: Expr) -> Outcomes | None:
        """Return the distribution of each element of a discrete expression."""
        return None

    def log_ratios(self, folds: Folds) -> LogRatios | None:
        """Return how the mass changes if a fold of its observations is left out, or counted twice.

        That includes the observations' terms that the block did not take.
        """
        return None

    def absorb(self, terms: Sequence[Term]) -> list[Expr]:
        """Return log densities with the same sum as some of its terms, in as little room as can be.

        That keeps a posterior the same size through any number of updates.
        """
        return pooled(term.value() for term in terms)

    def with_normaliser(
        self, prior: Sequence[Term], others: Sequence[Term], normaliser: Expr
    ) -> "Block | None":
        """Return a block whose log mass includes its prior's normaliser, if the two may cancel.

        The terms are those of its one variable's proper prior, and then all its others.
        """
        return None

    def rougher(self) -> "Block":
        """Return a much quicker block with a log mass of much the same shape, or else this one.

        It serves only to search for modes.
        """
        return self

    def safer(self) -> "Block":
        """Return a slower form of the block that is more accurate, or else this one."""
        return self


class ClosedForm(Block):
    """A block with an exact log mass. The planner asks its class which variables it can take."""

    # Whether `split` and `check` never refuse, so that a part that suits it all needs no search.
    takes_any_term: ClassVar[bool] = False

    @classmethod
    @abstractmethod
    def suits(cls, variable: Variable) -> bool:
        """Say whether a variable's support is one that this kind of block can take."""

    @classmethod
    @abstractmethod
    def split(cls, log_density: Expr, variables: Set[Variable], factor: Factor) -> Split | Refusal:
        """Take the terms that involve the variables from all or part of a factor's log density."""

    @classmethod
    def check(cls, variable: Variable, terms: Sequence[Term]) -> Refusal | None:
        """Refuse a variable whose terms, from all the factors, have no closed form together."""
        return None

    @classmethod
    @abstractmethod
    def build(
        cls, variables: Sequence[Variable], terms: Sequence[Term], states: States
    ) -> Sequence[Self]:
        """Return one block for all the variables, or several that are independent."""


def at_logistic_scores(family: Any, scores: Array, *arguments: Array) -> Array:
    """Return the quantiles whose log odds are these scores, each from its nearer tail."""
    scores, *spread = np.broadcast_arrays(scores, *arguments)
    values = np.empty(scores.shape)
    for side, quantile in ((scores <= 0, family.ppf), (scores > 0, family.isf)):
        tail = special.expit(-np.abs(scores[side]))
        values[side] = quantile(tail, *(argument[side] for argument in spread))
    return values


def describe_states(variable: Variable, states: range) -> str:
    """Say how many values a discrete variable is summed over, and whether more were cut off."""
    text = f"{len(states):,} states"
    if np.isinf(variable.range[:2]).any():
        text += f", truncated to {states[0]}..{states[-1]}"
    return text
