"""The operations of a `Parametric`: check each question, and put it to a mixture's formula."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd
import scipy

from tableball.errors import NoPosterior
from tableball.expr.kernels import Array
from tableball.forms.base_table import BaseTable
from tableball.forms.events import Condition, Event, is_numeric, require_labels
from tableball.forms.form import CannotAnswer, Form, continuous, require_apart
from tableball.forms.mixture import MixtureComponent, MixtureOfProducts
from tableball.forms.pieces import Label, MultivariateNormal, Where, as_typed, is_frozen, piece_of
from tableball.montecarlo.estimate import UNKNOWN, Accuracy, Estimate

# Every later answer is divided by a condition's probability, so its relative error must be small.
MAX_CONDITION_ERROR = 0.01


class BaseParametric(Form):
    """A `Parametric` without its conversions to other forms, which `public.py` adds."""

    def __init__(self, distributions: Mapping[Any, Any] | None = None, /, **named: Any) -> None:
        if not isinstance(distributions, Mapping | None) or not (distributions or named):
            raise TypeError(
                "a Parametric needs named distributions, as in Parametric(x=stats.norm())"
            )
        given = [*(distributions or {}).items(), *named.items()]
        pieces = [piece_of(name, distribution) for name, distribution in given]
        self._mixture, self._accuracy = MixtureOfProducts.of_pieces(*pieces), Accuracy()
        names = pd.Index([name for piece in pieces for name in piece.names])
        if names.has_duplicates:
            raise ValueError(f"{names[names.duplicated()][0]} is given twice")

    @classmethod
    def mixture(cls, weights: BaseTable, components: Mapping[Any, Self]) -> Self:
        """Return the joint distribution of a label and of variables that depend on it.

        Parameters
        ----------
        weights : Table
            Of one variable, the label.
        components : mapping
            For each of its states, a `Parametric` of the same variables.
        """
        if not isinstance(weights, BaseTable) or len(weights.names) > 1:
            raise TypeError("the weights of a mixture must be a Table of one variable")
        [name], logs = weights.names, weights.log_probabilities.to_series()
        if set(logs.index) != set(components):
            raise ValueError(
                f"{name} has states {logs.index.tolist()}, but the components {list(components)}"
            )
        terms, accuracy = [], weights._derived_accuracy
        first = next(iter(components.values()))
        for label, part in components.items():
            if not isinstance(part, BaseParametric):
                raise TypeError(f"the component for {label!r} must be a Parametric, not {part!r}")
            kinds, first_kinds = part._mixture.kinds, first._mixture.kinds
            if kinds != first_kinds or name in part.names:
                raise ValueError(
                    f"every component needs the same variables, other than {name}, "
                    f"but {label!r} has {kinds} and the first has {first_kinds}"
                )
            log_scale = logs.loc[label] - part._mixture.log_total[0]
            mark = Label((name,), (Condition(),), label)
            for log_weight, pieces in part._mixture.components:
                terms.append(MixtureComponent(log_weight + log_scale, (mark, *pieces)))
            accuracy += part._accuracy
        return cls._of(MixtureOfProducts(terms), accuracy)

    @classmethod
    def _of(cls, mixture: MixtureOfProducts, accuracy: Accuracy) -> Self:
        result = cls.__new__(cls)
        result._mixture, result._accuracy = mixture, accuracy
        return result

    @classmethod
    def multivariate_normal(
        cls, names: Sequence[str], mean: Array, cov: Array, accuracy: Accuracy = UNKNOWN
    ) -> Self:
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
        normal = MultivariateNormal(tuple(names), (Condition(),) * len(names), mean, cov)
        return cls._of(MixtureOfProducts.of_pieces(normal), accuracy)

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables."""
        return tuple(self._mixture.marginals)

    def __repr__(self) -> str:
        if (count := len(self._mixture.components)) > 1:
            return f"<Parametric {list(self.names)}: a mixture of {count}>"
        lines = [f"<Parametric ({self._accuracy.method}), with these margins>"]
        for name, [(marginal, limit)] in self._mixture.marginals.items():
            line = f"{name} ~ {as_typed(marginal) if is_frozen(marginal) else marginal}"
            lines.append(line if limit == Condition() else f"{line} {limit}")
        return "\n".join(lines)

    def _require(self, names: Iterable[str]) -> None:
        try:
            super()._require(names)
        except KeyError as missing:
            if self._accuracy.method != "approximation":
                raise
            raise CannotAnswer(
                f"{missing.args[0]}. One normal keeps no labels; a Table or a Sampler does"
            ) from None

    def _checked(self, event: Event, exact_values: bool) -> Where:
        """Return an event's conditions. With `exact_values`, a continuous variable may be fixed."""
        if event.test is not None:
            raise CannotAnswer(
                "a Parametric has formulas for values and ranges, but not for a function's event. "
                "A Sampler takes any event"
            )
        for name, condition in event.where.items():
            kind = self._mixture.kinds[name]
            values_without_mass = condition.among if exact_values else condition.listed
            if kind == "label":
                require_labels(name, condition, self._mixture.labels_of(name))
            elif not is_numeric(condition.listed or ()):
                raise TypeError(f"{name} takes numbers, so it cannot be {condition}")
            elif kind == "continuous" and values_without_mass:
                raise continuous(name)
        return event.where

    def _prob(self, event: Event) -> Estimate:
        log, error = self._mixture.log_probability(self._checked(event, exact_values=False))
        accuracy = self._accuracy + Accuracy.of("quadrature", float(error))
        return accuracy.estimate(min(1.0, float(np.exp(log))))

    def _density(self, event: Event) -> Estimate:
        log, error = self._mixture.log_probability(self._checked(event, exact_values=True))
        accuracy = self._accuracy.distorted(False) + Accuracy.of("quadrature", float(error))
        return accuracy.estimate(float(np.exp(log)))

    def multiply(self, other: Self) -> Self:
        """Return the joint distribution with other variables, independent of these."""
        self._require_alike(other)
        require_apart(self.names, other.names)
        return self._of(self._mixture.times(other._mixture), self._accuracy + other._accuracy)

    def _sum_out(self, names: Sequence[str]) -> Self:
        self._others(names)
        return self._of(self._mixture.without(names), self._accuracy)

    def _condition(self, event: Event) -> Self:
        where = self._checked(event, exact_values=True)
        self._others(event.fixed)
        log_mass, log_with_error = self._mixture.log_mass(where)
        if log_with_error == -np.inf:
            raise NoPosterior(f"the condition ({event}) has probability zero")
        if not log_with_error - log_mass < MAX_CONDITION_ERROR:
            raise CannotAnswer(
                f"the probability of the condition ({event}) is lost in the error of its integral. "
                "A Sampler can steer towards it"
            )
        return self._of(self._mixture.given(where), self._accuracy.distorted(False))

    def to_normal(self) -> Self:
        """Return the one normal with the same means and covariances. Labels are lost."""
        return self.multivariate_normal(*self._mixture.moments())

    def moments(self) -> tuple[pd.Series, pd.DataFrame]:
        """Return the means and the covariance matrix of the variables that are numbers."""
        names, mean, cov = self._mixture.moments()
        return pd.Series(mean, names), pd.DataFrame(cov, names, names)
