"""Events: what a form is asked the probability of, or is conditioned on."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tableball.expr.kernels import Array

MAX_SHOWN_STATES = 12  # in an error message

type Values = Mapping[str, Array]
"""Each variable's values, with a row for each draw."""

type EventLike = Mapping[str, Any] | Callable[[Values], ArrayLike] | None


@dataclass(frozen=True)
class Condition:
    """What one variable must be: `at` one value, `among` several, and between two ends.

    Inside the package, the value and the ends may be arrays that ask many questions at once.
    """

    at: Any = None
    among: tuple[Any, ...] | None = None
    low: Any = -np.inf
    high: Any = np.inf

    @classmethod
    def parse(cls, name: str, given: Any) -> "Condition":
        """Read a value, a collection of values, or a slice."""
        if isinstance(given, slice):
            low = -np.inf if given.start is None else given.start
            high = np.inf if given.stop is None else given.stop
            numbers = isinstance(low, Real) and isinstance(high, Real)
            if given.step is not None or not numbers or not low <= high:
                raise ValueError(f"{name} needs slice(low, high) with low ≤ high, not {given}")
            return cls(low=low, high=high)
        if pd.api.types.is_list_like(given):
            return cls(among=tuple(dict.fromkeys(given)))
        if pd.isna(given) or callable(given):
            raise ValueError(f"{name} needs a value, a list of values or a slice, not {given}")
        return cls(at=given)

    @property
    def listed(self) -> tuple[Any, ...] | None:
        """The values that it names, or None for a range."""
        return self.among if self.at is None else (self.at,)

    @property
    def bounded(self) -> bool:
        """Whether either end rules something out."""
        return bool(np.any(self.low > -np.inf) or np.any(self.high < np.inf))

    def holds(self, values: Any) -> Array:
        """Say of each value whether it meets the condition."""
        values = np.asarray(values)
        met = np.ones(values.shape, dtype=bool) if self.at is None else values == self.at
        if self.among is not None:
            met = met & pd.Index(values.ravel()).isin(self.among).reshape(values.shape)
        if self.bounded:
            met = met & (self.low <= values) & (values <= self.high)
        return met

    def __and__(self, other: "Condition") -> "Condition":
        among = self.among
        if other.among is not None:
            among = tuple(x for x in other.among if among is None or x in among)
        at = other.at if self.at is None else self.at
        low, high = np.maximum(self.low, other.low), np.minimum(self.high, other.high)
        return Condition(at, among, low, high)

    def __str__(self) -> str:
        if self.at is not None:
            return f"= {self.at}"
        return f"in [{self.low}, {self.high}]" if self.among is None else f"in {list(self.among)}"


@dataclass(frozen=True)
class Event:
    """Conditions on single variables, and perhaps a test of them all. Every one must hold."""

    where: Mapping[str, Condition]
    test: Callable[[Values], ArrayLike] | None = None

    @classmethod
    def parse(cls, event: EventLike, where: Mapping[str, Any]) -> "Event":
        """Read the arguments of `Form.prob`."""
        if not (event is None or isinstance(event, Mapping) or callable(event)):
            raise TypeError(
                f"give an event as name=value, as a mapping or as a function, not as {event!r}"
            )
        named = dict(**event, **where) if isinstance(event, Mapping) else where
        conditions = {name: Condition.parse(name, given) for name, given in named.items()}
        return cls(conditions, event if callable(event) else None)

    @property
    def fixed(self) -> list[str]:
        """The variables that it leaves just one value."""
        return [name for name, condition in self.where.items() if condition.at is not None]

    def holds(self, values: Values) -> Array:
        """Say of each row whether it is in the event."""
        met = np.ones(len(next(iter(values.values()))), dtype=bool)
        for name, condition in self.where.items():
            if values[name].ndim > 1:
                raise ValueError(f"{name} is an array, so give its event as a function")
            require_order(name, condition, values[name])
            met &= condition.holds(values[name])
        if self.test is not None:
            answers = np.asarray(self.test(dict(values)))
            if answers.dtype != bool or answers.shape != met.shape:
                raise TypeError(
                    f"an event's function must return a bool for each of the {len(met):,} rows, "
                    f"not {answers.dtype} of shape {answers.shape}"
                )
            met &= answers
        return met

    def __str__(self) -> str:
        parts = [f"{name} {condition}" for name, condition in self.where.items()]
        if self.test is not None:
            parts.append("the function's event")
        return " and ".join(parts)


def is_numeric(values: Any) -> bool:
    """Say whether these are numbers, as opposed to labels."""
    return np.asarray(values).dtype.kind in "biuf"


def require_order(name: str, condition: Condition, values: Any) -> None:
    """Raise if a range is asked of labels."""
    if condition.bounded and not is_numeric(values):
        raise TypeError(f"{name} has labels, which have no order: list them instead of a slice")


def require_labels(name: str, condition: Condition, labels: pd.Index) -> None:
    """Raise unless the condition makes sense for a variable with just these states."""
    require_order(name, condition, labels)
    if unknown := [x for x in condition.listed or () if not Condition(x).holds(labels).any()]:
        shown = ", ".join(map(repr, labels[:MAX_SHOWN_STATES].tolist()))
        if len(labels) > MAX_SHOWN_STATES:
            shown += ", ..."
        raise KeyError(f"{name} has no state {unknown[0]!r}; its states are {shown}")
