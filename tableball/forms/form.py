"""The four operations that every form shares."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Self

from tableball.forms.events import Event, EventLike
from tableball.montecarlo.estimate import Estimate


class CannotAnswer(Exception):
    """A form does not hold what the question needs. The message names a form that does."""


class Form(ABC):
    """A distribution over named variables. It never changes: each operation returns a new one.

    An event is given as conditions on variables, all of which must hold:

    - ``animal="cat"``, one value;
    - ``die=[1, 3, 5]``, any of several;
    - ``x=slice(0, 1)``, a range with both ends included, where None leaves an end open.

    A mapping does the same for names that are not identifiers. Any other event is a function that
    takes a dict of arrays, with a row for each draw or cell, and returns a bool for each row.
    """

    @property
    @abstractmethod
    def names(self) -> tuple[str, ...]:
        """The names of the variables."""

    def prob(self, event: EventLike = None, /, **where: Any) -> Estimate:
        """Return the probability of an event."""
        return self._prob(self._event(event, where))

    def density(self, at: Mapping[str, Any] | None = None, /, **values: Any) -> Estimate:
        """Return the density at a value of some variables, summed over the rest."""
        event = self._event(at, values)
        if event.test or not event.where or len(event.fixed) < len(event.where):
            raise ValueError("a density needs one value of each variable; for a range, use prob")
        return self._density(event)

    @abstractmethod
    def multiply(self, other: Any) -> Self:
        """Return the joint distribution with another of the same form. ``a * b`` does the same."""

    def sum_out(self, *names: str) -> Self:
        """Return the distribution of the other variables."""
        self._require(names)
        return self._sum_out(names)

    def condition(self, event: EventLike = None, /, **where: Any) -> Self:
        """Return the distribution given an event. A variable that is given one value drops out."""
        return self._condition(self._event(event, where))

    def __mul__(self, other: Any) -> Self:
        return self.multiply(other)

    # A form has these two, or else replaces the public methods.
    def _prob(self, event: Event) -> Estimate:
        raise NotImplementedError

    def _density(self, event: Event) -> Estimate:
        raise NotImplementedError

    @abstractmethod
    def _sum_out(self, names: Sequence[str]) -> Self: ...

    @abstractmethod
    def _condition(self, event: Event) -> Self: ...

    def _event(self, event: EventLike, where: Mapping[str, Any]) -> Event:
        parsed = Event.parse(event, where)
        self._require(parsed.where)
        return parsed

    def _require(self, names: Iterable[str]) -> None:
        if unknown := [name for name in names if name not in self.names]:
            raise KeyError(f"there is no variable {unknown[0]!r}, only {list(self.names)}")

    def _others(self, names: Iterable[str]) -> list[str]:
        """Return the names that are left without these."""
        gone = set(names)
        if not (left := [name for name in self.names if name not in gone]):
            raise ValueError(f"no variable would be left of {list(self.names)}; did you mean prob?")
        return left

    def _require_alike(self, other: object) -> None:
        if not isinstance(other, type(self)):
            kind = type(self).__name__
            hint = f": convert it with to_{kind.lower()}()" if isinstance(other, Form) else ""
            raise TypeError(f"a {kind} needs another {kind}, not {type(other).__name__}{hint}")


def require_apart(first: Iterable[str], second: Iterable[str]) -> None:
    """Raise if two factors of an independent joint have a variable in common."""
    if shared := sorted(set(first) & set(second)):
        raise CannotAnswer(
            f"both factors have {shared}, and this form only joins different variables. "
            "A Table multiplies two beliefs about the same one"
        )


def continuous(name: str) -> CannotAnswer:
    """Return the refusal to give the probability of one value of a continuous variable."""
    return CannotAnswer(
        f"{name} is continuous, so any one value has probability zero. Give a range, as "
        f"{name}=slice(low, high). A Parametric has a density there, and can condition on it"
    )
