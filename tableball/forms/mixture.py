"""The formula behind a `Parametric`: a finite mixture whose components are products.

Each component is a product of independent pieces (see `pieces.py`). Multiplying, summing out and
conditioning on values or ranges all give another such mixture. It is left unnormalised.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy import special

from tableball.expr.kernels import Array
from tableball.forms.events import Condition, Values
from tableball.forms.form import CannotAnswer
from tableball.forms.pieces import Label, Piece, Where, is_discrete, is_frozen

# The name of an extra variable among the draws, which says whether each is within the limits.
WITHIN_LIMITS = "within the limits"

type VariableKind = Literal["label", "discrete", "continuous"]


class MixtureComponent(NamedTuple):
    """One term of a mixture: a weight, and pieces that are independent."""

    log_weight: float
    pieces: tuple[Piece, ...]


class MixtureOfProducts:
    """A weighted sum of components, each of which has the same variables."""

    def __init__(self, components: Sequence[MixtureComponent]) -> None:
        self.components = list(components)

    @classmethod
    def of_pieces(cls, *pieces: Piece) -> "MixtureOfProducts":
        """Return the product of independent pieces, as a mixture of one component."""
        return cls([MixtureComponent(0.0, pieces)])

    @cached_property
    def marginals(self) -> dict[str, list[tuple[Any, Condition]]]:
        """For each variable, its distribution or label in each component, and its limits there."""
        marginals: dict[str, list[tuple[Any, Condition]]] = {}
        for component in self.components:
            for piece in component.pieces:
                for place, name in enumerate(piece.names):
                    if name is not None:
                        entry = piece.marginal(place), piece.limits[place]
                        marginals.setdefault(name, []).append(entry)
        return marginals

    @cached_property
    def kinds(self) -> dict[str, VariableKind]:
        """The kind of each variable."""
        kinds: dict[str, VariableKind] = {}
        for name, [(first, _), *_] in self.marginals.items():
            if is_frozen(first):
                kinds[name] = "discrete" if is_discrete(first) else "continuous"
            else:
                kinds[name] = "label"
        return kinds

    def names_of(self, kind: VariableKind) -> list[str]:
        """List the variables of one kind."""
        return [name for name, its_kind in self.kinds.items() if its_kind == kind]

    def labels_of(self, name: str) -> pd.Index:
        """List the states of a variable that is a label."""
        return pd.Index([label for label, _ in self.marginals[name]]).unique()

    def log_mass(self, where: Where) -> Array:
        """Return the unnormalised log mass, stacked on the same with its numerical error added."""
        totals: list[Any] = [-np.inf, -np.inf]
        for log_weight, pieces in self.components:
            masses = zip(*(piece.log_mass(where) for piece in pieces), strict=True)
            for row, of_each_piece in enumerate(masses):
                totals[row] = np.logaddexp(totals[row], sum(of_each_piece, log_weight))
        return np.stack(np.broadcast_arrays(*totals))

    @cached_property
    def log_total(self) -> Array:
        """The `log_mass` of everything, which is the normalising constant."""
        return self.log_mass({})

    def log_probability(self, where: Where) -> tuple[Array, Array]:
        """Return the log of the probability or density, and its numerical error, not in logs."""
        log_total, log_total_with_error = self.log_total
        log_value, log_with_error = self.log_mass(where) - log_total
        value = np.exp(log_value)
        own_error = np.where(log_with_error > log_value, np.exp(log_with_error) - value, 0)
        return log_value, own_error + value * np.expm1(log_total_with_error - log_total)

    def times(self, other: "MixtureOfProducts") -> "MixtureOfProducts":
        """Return the product with a mixture of other variables."""
        pairs = product(self.components, other.components)
        return MixtureOfProducts(
            [MixtureComponent(a.log_weight + b.log_weight, a.pieces + b.pieces) for a, b in pairs]
        )

    def without(self, names: Sequence[str]) -> "MixtureOfProducts":
        """Sum variables out."""
        components = []
        for log_weight, pieces in self.components:
            left = tuple(piece.without(names) for piece in pieces)
            components.append(MixtureComponent(log_weight, left))
        return MixtureOfProducts(components)

    def given(self, where: Where) -> "MixtureOfProducts":
        """Condition on values and ranges."""
        components = []
        for log_weight, pieces in self.components:
            outcomes, log_densities = zip(*(piece.given(where) for piece in pieces), strict=True)
            left = tuple(piece for piece in outcomes if piece is not None)
            components.append(MixtureComponent(log_weight + sum(log_densities), left))
        return MixtureOfProducts(components)

    def moments(self) -> tuple[list[str], Array, Array]:
        """Return the names of the numeric variables, their means and their covariance."""
        names = [name for name, kind in self.kinds.items() if kind != "label"]
        each = [_moments_of(component, names) for component in self.components]
        log_weights, means, covs = map(np.array, zip(*each, strict=True))
        weights = special.softmax(log_weights)
        weights, means, covs = (x[weights > 0] for x in (weights, means, covs))
        with np.errstate(invalid="ignore"):
            mean = weights @ means
            within = np.tensordot(weights, covs, 1)
            between = (means - mean).T * weights @ (means - mean)
            return names, mean, within + between

    def draw(self, size: int, rng: np.random.Generator) -> Values:
        """Return draws that ignore the limits. Those that are `WITHIN_LIMITS` are exact draws."""
        weights = special.softmax([component.log_weight for component in self.components])
        counts = rng.multinomial(size, weights)
        batches = [
            _draws_of(component, count, rng)
            for component, count in zip(self.components, counts, strict=True)
        ]
        order = rng.permutation(size)
        return {name: np.concatenate([x[name] for x in batches])[order] for name in batches[0]}


def _moments_of(component: MixtureComponent, names: list[str]) -> tuple[float, Array, Array]:
    """Return a component's log mass, and the mean and covariance of these variables in it."""
    log_mass = component.log_weight
    mean, cov = np.zeros(len(names)), np.zeros((len(names), len(names)))
    for piece in component.pieces:
        kept = [i for i, name in enumerate(piece.names) if name is not None]
        if isinstance(piece, Label) or not kept:
            log_mass += float(piece.log_mass({})[0])
            continue
        if any(limit != Condition() for limit in piece.limits):
            raise CannotAnswer(
                "a Parametric has no formula for its moments once conditioned on a range. "
                "A Table or a Sampler can estimate them"
            )
        places = [names.index(str(piece.names[i])) for i in kept]
        own_mean, own_cov = piece.moments()
        mean[places] = own_mean[kept]
        cov[np.ix_(places, places)] = own_cov[np.ix_(kept, kept)]
    return log_mass, mean, cov


def _draws_of(component: MixtureComponent, size: int, rng: np.random.Generator) -> Values:
    draws = {WITHIN_LIMITS: np.ones(size, dtype=bool)}
    for piece in component.pieces:
        for name, limit, x in zip(piece.names, piece.limits, piece.draw(size, rng), strict=True):
            draws[WITHIN_LIMITS] &= limit.holds(x)
            if name is not None:
                draws[name] = x
    return draws
