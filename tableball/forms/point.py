"""One value for each variable."""

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from tableball.forms.events import Event, EventLike
from tableball.forms.form import CannotAnswer, Form, require_apart


class Point(Form):
    """A single best guess. It is the cheapest form, and it holds no probabilities at all.

    Attributes
    ----------
    error : float or None
        If it comes from a posterior on the importance route, the most that the standard error of a
        value should be, in posterior standard deviations. It is NaN if that is not known.

    Examples
    --------
    >>> Point(saturday="rain", sunday="dry")["sunday"]
    'dry'
    """

    def __init__(self, values: Mapping[str, Any] | None = None, /, **named: Any) -> None:
        given = dict(**(values or {}), **named)
        if not given:
            raise ValueError("a Point needs at least one variable, as in Point(x=1.5)")
        for name, value in given.items():
            if np.ndim(value) or pd.isna(value):
                raise ValueError(f"{name} needs one number or label, not {value}")
        self._values = {name: np.asarray(value).item() for name, value in given.items()}
        self.error: float | None = None

    def with_error(self, error: float | None) -> "Point":
        """Return the same guess, with this `error`."""
        point = Point(self._values)
        point.error = error
        return point

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables."""
        return tuple(self._values)

    def __getitem__(self, name: str) -> Any:
        self._require([name])
        return self._values[name]

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Point) and self._values == other._values

    def __repr__(self) -> str:
        plain = f"Point({self._values})"
        if self.error is None:
            return plain
        margin = "" if np.isnan(self.error) else f" ± {self.error:.2g} sd"
        return f"<{plain}{margin} (importance)>"

    def multiply(self, other: "Point") -> "Point":
        """Return the two guesses side by side."""
        self._require_alike(other)
        require_apart(self.names, other.names)
        errors = [point.error for point in (self, other) if point.error is not None]
        return Point(self._values | other._values).with_error(np.max(errors) if errors else None)

    def prob(self, event: EventLike = None, /, **where: Any) -> NoReturn:
        """Refuse, and name the forms that can answer."""
        raise CannotAnswer(
            "a Point is one guess, and does not know how likely it or anything else is. "
            "A Table, a Parametric or a Sampler does"
        )

    def density(self, at: Mapping[str, Any] | None = None, /, **values: Any) -> NoReturn:
        """Refuse, and name the form that can answer."""
        raise CannotAnswer("a Point is one guess, and has no density. A Parametric has one")

    def _sum_out(self, names: Sequence[str]) -> "Point":
        return Point({name: self._values[name] for name in self._others(names)}).with_error(
            self.error
        )

    def _condition(self, event: Event) -> "Point":
        if not event.holds({name: np.array([value]) for name, value in self._values.items()})[0]:
            raise CannotAnswer(
                f"the condition ({event}) rules this Point out, and it holds no second guess. "
                "A Table, a Parametric or a Sampler does"
            )
        return self._sum_out(event.fixed)
