"""A few parameters: SciPy's distributions, their products and their mixtures."""

from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from itertools import product
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import scipy
from scipy import special

from tableball import forms
from tableball.errors import NoPosterior
from tableball.expr.kernels import Array
from tableball.forms import peaks, summaries
from tableball.forms.blocks import (
    Block,
    Gaussian,
    Label,
    Where,
    block_of,
    called,
    is_discrete,
    is_frozen,
)
from tableball.forms.cells import CELLS, Edges
from tableball.forms.events import Condition, Event, Values, is_numeric, require_labels
from tableball.forms.form import CannotAnswer, Form, continuous, require_apart
from tableball.forms.point import Point
from tableball.forms.table import Table
from tableball.montecarlo.estimate import UNKNOWN, Accuracy, Estimate

_WITHIN = "within the limits"  # a variable that a sampler has only until it has discarded by it


class Component(NamedTuple):
    """One term of a mixture: a weight, and blocks that are independent."""

    log_weight: float
    blocks: tuple[Block, ...]


class Parametric(Form):
    """A formula with a few parameters. It is small and exact, if the truth has its shape.

    Parameters
    ----------
    distributions : mapping, optional
        Frozen SciPy distributions by name. A tuple of names takes a multivariate normal.
    **named
        More of the same. All are independent.

    Examples
    --------
    >>> Parametric(x=stats.norm(0, 1), k=stats.poisson(3)).prob(x=slice(0, None), k=0)
    <Estimate 0.0248935 (exact)>
    """

    def __init__(self, distributions: Mapping[Any, Any] | None = None, /, **named: Any) -> None:
        if not isinstance(distributions, Mapping | None) or not (distributions or named):
            raise TypeError(
                "a Parametric needs named distributions, as in Parametric(x=stats.norm())"
            )
        blocks = tuple(block_of(*pair) for pair in [*(distributions or {}).items(), *named.items()])
        self._components, self._accuracy = [Component(0.0, blocks)], Accuracy()
        names = pd.Index([name for block in blocks for name in block.names])
        if names.has_duplicates:
            raise ValueError(f"{names[names.duplicated()][0]} is given twice")

    @classmethod
    def mixture(cls, weights: Table, components: Mapping[Any, "Parametric"]) -> "Parametric":
        """Return the joint distribution of a label and of variables that depend on it.

        Parameters
        ----------
        weights : Table
            Of one variable, the label.
        components : mapping
            For each of its states, a `Parametric` of the same variables.
        """
        if not isinstance(weights, Table) or len(weights.names) > 1:
            raise TypeError("the weights of a mixture must be a Table of one variable")
        [name], logs = weights.names, weights.log_probabilities.to_series()
        if set(logs.index) != set(components):
            raise ValueError(
                f"{name} has states {logs.index.tolist()}, but the components {list(components)}"
            )
        terms, accuracy, first = [], weights._passed_on, next(iter(components.values()))
        for label, part in components.items():
            if not isinstance(part, Parametric):
                raise TypeError(f"the component for {label!r} must be a Parametric, not {part!r}")
            if part._kinds != first._kinds or name in part.names:
                raise ValueError(
                    f"every component needs the same variables, other than {name}, "
                    f"but {label!r} has {part._kinds} and the first has {first._kinds}"
                )
            scale = logs.loc[label] - part._log_total[0]
            mark = Label((name,), (Condition(),), label)
            terms += [Component(c.log_weight + scale, (mark, *c.blocks)) for c in part._components]
            accuracy += part._accuracy
        return cls._of(terms, accuracy)

    @classmethod
    def _of(cls, components: Sequence[Component], accuracy: Accuracy) -> "Parametric":
        result = cls.__new__(cls)
        result._components, result._accuracy = list(components), accuracy
        return result

    @classmethod
    def multivariate_normal(
        cls, names: Sequence[str], mean: Array, cov: Array, accuracy: Accuracy = UNKNOWN
    ) -> "Parametric":
        """Return a normal, which by default only stands in for some other distribution."""
        if not names:
            raise CannotAnswer("a normal holds numbers, and these are labels. A Table holds labels")
        try:
            scipy.linalg.cholesky(cov)
        except ValueError:
            raise CannotAnswer(
                f"the covariance of {list(names)} is infinite or singular, so no normal has it. "
                "Sum out any variable that the others fix. A Table or a Sampler needs no covariance"
            ) from None
        block = Gaussian(tuple(names), (Condition(),) * len(names), mean, cov)
        return cls._of([Component(0.0, (block,))], accuracy)

    @classmethod
    def _fitted(cls, points: Values, weights: Array, within: Any = 0.0) -> "Parametric":
        """Return the normal with the moments of weighted points, plus a variance `within` each."""
        rows = np.array(list(points.values()), dtype=float).reshape(len(points), len(weights))
        gaps = rows - (rows @ weights)[:, None]
        cov = gaps * weights @ gaps.T + within * np.eye(len(rows))
        return cls.multivariate_normal(list(points), rows @ weights, cov)

    @cached_property
    def _margins(self) -> dict[str, list[tuple[Any, Condition]]]:
        """For each variable, its distribution or label in each component, and its limits there."""
        margins: dict[str, list[tuple[Any, Condition]]] = {}
        for block in (block for component in self._components for block in component.blocks):
            for place, name in enumerate(block.names):
                if name is not None:
                    margins.setdefault(name, []).append((block.margin(place), block.limits[place]))
        return margins

    @cached_property
    def _kinds(self) -> dict[str, str]:
        def kind(margin: Any) -> str:
            if not is_frozen(margin):
                return "label"
            return "discrete" if is_discrete(margin) else "continuous"

        return {name: kind(margins[0][0]) for name, margins in self._margins.items()}

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables."""
        return tuple(self._margins)

    def __repr__(self) -> str:
        if len(self._components) > 1:
            return f"<Parametric {list(self.names)}: a mixture of {len(self._components)}>"
        lines = [
            f"{name} ~ {called(law) if is_frozen(law) else law}"
            + f" {limit}" * (limit != Condition())
            for name, [(law, limit)] in self._margins.items()
        ]
        return "\n".join([f"<Parametric ({self._accuracy.method}), with these margins>", *lines])

    def _require(self, names: Iterable[str]) -> None:
        try:
            super()._require(names)
        except KeyError as missing:
            if self._accuracy.method != "approximation":
                raise
            raise CannotAnswer(
                f"{missing.args[0]}. One normal keeps no labels; a Table or a Sampler does"
            ) from None

    def _log_mass(self, where: Where) -> Array:
        """Return the unnormalised log mass, stacked on the same with its numerical error added."""
        totals: list[Any] = [-np.inf, -np.inf]
        for log_weight, blocks in self._components:
            masses = zip(*(block.log_mass(where) for block in blocks), strict=True)
            for row, each in enumerate(masses):
                totals[row] = np.logaddexp(totals[row], sum(each, log_weight))
        return np.stack(np.broadcast_arrays(*totals))

    @cached_property
    def _log_total(self) -> Array:
        return self._log_mass({})

    def _chances(self, where: Where) -> tuple[Array, Array]:
        """Return the log of the probability or density, and its numerical error, not in logs."""
        logs, (least, most) = self._log_mass(where) - self._log_total[0], self._log_total
        value, ceiling = np.exp(logs)
        error = np.where(logs[1] > logs[0], ceiling - value, 0) + value * np.expm1(most - least)
        return logs[0], error

    def _checked(self, event: Event, exact_values: bool) -> Where:
        if event.test is not None:
            raise CannotAnswer(
                "a Parametric has formulas for values and ranges, but not for a function's event. "
                "A Sampler takes any event"
            )
        for name, condition in event.where.items():
            if self._kinds[name] == "label":
                labels = pd.Index([label for label, _ in self._margins[name]]).unique()
                require_labels(name, condition, labels)
            elif not is_numeric(condition.listed or ()):
                raise TypeError(f"{name} takes numbers, so it cannot be {condition}")
            elif self._kinds[name] == "continuous" and (
                condition.among if exact_values else condition.listed
            ):
                raise continuous(name)
        return event.where

    def _prob(self, event: Event) -> Estimate:
        log, error = self._chances(self._checked(event, exact_values=False))
        accuracy = self._accuracy + Accuracy.of("quadrature", float(error))
        return accuracy.estimate(min(1.0, float(np.exp(log))))

    def _density(self, event: Event) -> Estimate:
        log, error = self._chances(self._checked(event, exact_values=True))
        accuracy = self._accuracy.distorted(False) + Accuracy.of("quadrature", float(error))
        return accuracy.estimate(float(np.exp(log)))

    def multiply(self, other: "Parametric") -> "Parametric":
        """Return the joint distribution with other variables, independent of these."""
        self._require_alike(other)
        require_apart(self.names, other.names)
        pairs = product(self._components, other._components)
        terms = [Component(a.log_weight + b.log_weight, a.blocks + b.blocks) for a, b in pairs]
        return self._of(terms, self._accuracy + other._accuracy)

    def _sum_out(self, names: Sequence[str]) -> "Parametric":
        self._others(names)
        terms = [
            Component(log_weight, tuple(block.without(names) for block in blocks))
            for log_weight, blocks in self._components
        ]
        return self._of(terms, self._accuracy)

    def _condition(self, event: Event) -> "Parametric":
        where, terms = self._checked(event, exact_values=True), []
        self._others(event.fixed)
        least, most = self._log_mass(where)
        if most == -np.inf:
            raise NoPosterior(f"the condition ({event}) has probability zero")
        if not most - least < 0.01:
            raise CannotAnswer(
                f"the probability of the condition ({event}) is lost in the error of its integral. "
                "A Sampler can steer towards it"
            )
        for log_weight, blocks in self._components:
            left, logs = zip(*(block.given(where) for block in blocks), strict=True)
            terms.append(Component(log_weight + sum(logs), tuple(filter(None, left))))
        return self._of(terms, self._accuracy.distorted(False))

    def to_point(self) -> Point:
        """Return the mode. With several peaks, it is the highest that a component leads up to."""
        return peaks.mode(self)

    def to_table(self, edges: Edges = CELLS, rule: Literal["mass", "centre"] = "mass") -> Table:
        """Return a table, with the continuous variables cut into cells.

        Parameters
        ----------
        edges : int, array_like or mapping
            A number of cells or their edges, for every continuous variable or for each by name.
        rule : {"mass", "centre"}
            "mass" gives each cell its probability, and adds a cell at each end for the rest.
            "centre" is the usual shortcut: the density at each centre, renormalised.
        """
        if rule not in ("mass", "centre"):
            raise ValueError(f"the rule must be 'mass' or 'centre', not {rule!r}")
        return summaries.tabulated(self, edges, rule == "centre")

    def to_normal(self) -> "Parametric":
        """Return the one normal with the same means and covariances. Labels are lost."""
        return self.multivariate_normal(*summaries.moments(self))

    def moments(self) -> tuple[pd.Series, pd.DataFrame]:
        """Return the means and the covariance matrix of the variables that are numbers."""
        names, mean, cov = summaries.moments(self)
        return pd.Series(mean, names), pd.DataFrame(cov, names, names)

    def to_sampler(self) -> "forms.Sampler":
        """Return a sampler. It meets any condition on a range by discarding."""
        sampler = forms.Sampler(self._draw)._marked(self._accuracy.shows_in_draws)
        return sampler.condition({_WITHIN: True})

    def _draw(self, size: int, rng: np.random.Generator) -> Values:
        shares = special.softmax([component.log_weight for component in self._components])
        parts = []
        for count, (_, blocks) in zip(rng.multinomial(size, shares), self._components, strict=True):
            part = {_WITHIN: np.ones(count, dtype=bool)}
            for block in blocks:
                for name, limit, x in zip(
                    block.names, block.limits, block.draw(count, rng), strict=True
                ):
                    part[_WITHIN] &= limit.holds(x)
                    part |= {} if name is None else {name: x}
            parts.append(part)
        order = rng.permutation(size)
        return {name: np.concatenate([part[name] for part in parts])[order] for name in parts[0]}
