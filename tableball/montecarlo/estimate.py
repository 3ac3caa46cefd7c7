"""An estimate together with its error, and the accuracy that a form passes on to its estimates.

The interval of a counted probability is that of Clopper and Pearson (1934), "The use of confidence
or fiducial limits illustrated in the case of the binomial".
"""

from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from scipy import special

from tableball.expr.kernels import Array
from tableball.text import SHOWN_DIGITS, short

type Method = Literal[
    "exact", "quadrature", "cells", "approximation", "draws", "guided", "importance"
]

# With ten hits the standard error is a third of the value. With fewer, only a range is printed.
ENOUGH_HITS = 10
# An sd that is no more than this part of the mean is only rounding error.
ROUNDING = 1e-14
# A probability counted from ten million draws has at least this standard error.
BELOW_COUNTING = 1e-7
HITS_ROUNDING = 1e-6  # a count that is rebuilt from a share may fall short of whole by this much
# Past this many draws, an interval's ends only scale with their number, and SciPy's inverse fails.
LARGEST_BINOMIAL = 1e15
MONTE_CARLO_DIGITS = 4  # that are printed of an estimate from draws
NEGLIGIBLE_LOWER_END = 1e-3  # an interval's lower end prints as 0 below this share of its upper end


@dataclass(frozen=True, repr=False)
class Estimate:
    """A probability, a density or a mean.

    Attributes
    ----------
    value : float or ndarray
    error : float or ndarray
        In the unit of `value`: the standard error of an estimate from draws or from importance
        sampling, and otherwise the numerical error.
        It is NaN if not known: for an approximation, or a mean of equal draws.
        It is infinite for a mean of draws whose tails are too heavy for a standard error.
    method : {"exact", "quadrature", "cells", "approximation", "draws", "guided", "importance"}
        "guided" is subset simulation. An estimate by "importance" rests on a posterior that was
        found by importance sampling, and its error includes that posterior's own.
    kept : int or None
        How many draws met the conditions, and so were counted.
    hits : int, ndarray or None
        How many of those were in the event.
    effective : float or None
        How many independent plain draws would be as precise.
    calls : int or None
        How many draws were made, the discarded ones included.
    slack : float
        The part of a standard error that is not chance, such as the cells that an event cuts.
    """

    value: Any
    error: Any
    method: Method
    kept: int | None = None
    hits: Any = None
    effective: float | None = None
    calls: int | None = None
    slack: float = 0.0

    @classmethod
    def counted(
        cls, hits: Any, kept: int, calls: int | None = None, effective: float | None = None
    ) -> "Estimate":
        """Return the share of hits among the kept draws, which by default are independent."""
        share = hits / kept if kept else np.nan
        effective = kept if effective is None else effective
        return cls.of_share(share, effective, "draws", kept, hits, kept if calls is None else calls)

    @classmethod
    def of_share(
        cls, share: Any, effective: float, method: Method, kept: int, hits: Any, calls: int
    ) -> "Estimate":
        """Return a probability that is as precise as a count of `effective` independent draws."""
        # Laplace's rule of succession, so that no hits at all do not read as certainty.
        cautious = (np.nan_to_num(share) * effective + 1) / (effective + 2)
        chance = np.where(_has_enough(share, effective), share, cautious)
        error = np.sqrt(chance * (1 - chance)) / np.sqrt(max(effective, 1))
        return cls(share, error[()], method, kept, hits, effective, calls)

    @classmethod
    def of_mean(cls, mean: Any, sd: Any, effective: float, kept: int, calls: int) -> "Estimate":
        """Return a mean of draws. If they are all alike, they cannot show how far it may be off."""
        error = np.where(sd > ROUNDING * np.abs(mean), sd / np.sqrt(effective), np.nan)
        return cls(mean, error[()], "draws", kept, None, effective, calls)

    def widened(self, slack: Any) -> "Estimate":
        """Return the same estimate, with room for an error of this size that is not chance."""
        return replace(self, error=self.error + slack, slack=self.slack + slack)

    @property
    def resolved(self) -> Array:
        """For each element, whether there were enough hits and misses for a standard error."""
        if self.hits is None:
            return np.ones(np.shape(self.value), dtype=bool)
        return _has_enough(self.value, self.effective)

    @property
    def reliable(self) -> bool:
        """False if there were too few hits, or misses, to say more than `interval` does."""
        return bool(np.all(self.resolved))

    def interval(self, confidence: float = 0.9) -> tuple[Array, Array]:
        """Return a range that holds the truth with at least this confidence.

        For a probability from draws it is Clopper and Pearson's, on the effective number of draws,
        which is sound even at zero hits. For a mean from draws it is the normal interval, as it is
        for any reliable estimate by importance sampling. Otherwise it is `value` ± `error`.
        """
        if not 0 < confidence < 1:
            raise ValueError(f"confidence must lie between 0 and 1, not at {confidence}")
        tail = (1 - confidence) / 2
        reach = self.error * (-special.ndtri(tail) if self._is_random else 1)
        if self.hits is None or self.effective is None:
            return self.value - reach, self.value + reach
        if self.method == "importance" and self.reliable:
            return np.maximum(self.value - reach, 0), np.minimum(self.value + reach, 1)
        shrink = max(1.0, self.effective / LARGEST_BINOMIAL)
        hits = np.nan_to_num(self.value) * self.effective
        misses = self.effective / shrink - hits
        low = np.where(hits > 0, special.betaincinv(hits, misses + 1, tail), 0) / shrink
        high = np.where(misses > 0, special.betainccinv(hits + 1, misses, tail), 1) / shrink
        return np.maximum(low - self.slack, 0)[()], np.minimum(high + self.slack, 1)[()]

    @property
    def _is_random(self) -> bool:
        """Whether `error` is a standard error."""
        return self.kept is not None or self.method == "importance"

    def __float__(self) -> float:
        return float(self.value)

    def __format__(self, spec: str) -> str:
        return format(float(self), spec) if spec and self.reliable else str(self)

    def __repr__(self) -> str:
        return f"<Estimate {self}>"

    def __str__(self) -> str:
        source = self.method if self.kept is None else self._tally()
        if self.method == "importance" and self.kept is not None:
            source = self.method if self.reliable else f"{self.method}: {source}"
        if not self.reliable:
            return f"{self._bounds_in_words()} ({source})"
        if self.method in ("exact", "approximation"):
            return f"{short(self.value, SHOWN_DIGITS)} ({source})"
        value = short(self.value, MONTE_CARLO_DIGITS if self._is_random else SHOWN_DIGITS)
        return f"{value} ± {short(self.error, 2)} ({source})"

    def _bounds_in_words(self) -> str:
        low, high = self.interval()
        leading_nines = int(-np.log10(1 - np.max(low)))
        digits = 2 + leading_nines  # so that 0.9997 does not print as 1
        low = np.where(low > NEGLIGIBLE_LOWER_END * high, low, 0)
        has_hits = np.all(self.value * (self.effective or 0) >= ENOUGH_HITS)
        ends = f"{short(low, digits)} and {short(high, digits)}"
        return f"too few {'misses' if has_hits else 'hits'}: between {ends} with 90% confidence"

    def _tally(self) -> str:
        if self.method == "guided":
            return f"guided: {self.hits:,} hits in the last {self.kept:,} of {self.calls:,} calls"
        text = f"{self.kept:,} draws"
        if self.calls not in (None, self.kept):
            text += f" kept of {self.calls:,}"
        if self.hits is None:
            return text
        if self.effective != self.kept:
            text += f", worth {self.effective:,.0f} independent ones"
        if np.ndim(self.hits):
            return f"{self.hits} hits in {text}"
        return f"{self.hits:,} {'hit' if self.hits == 1 else 'hits'} in {text}"


@dataclass(frozen=True)
class Accuracy:
    """How far a form's probabilities can be from those of the distribution it stands for."""

    method: Method = "exact"
    error: float = 0.0

    @classmethod
    def of(cls, method: Method, error: float) -> "Accuracy":
        """Return the accuracy of a method, which is exact where it makes no error."""
        return cls(method, error) if error else cls()

    def __add__(self, other: "Accuracy") -> "Accuracy":
        worse = self if np.isnan(self.error) or self.error > other.error else other
        total = self.error + other.error
        # A standard error stays one, so that an interval is not taken for a bound.
        is_random = "importance" in (self.method, other.method) and not np.isnan(total)
        return Accuracy("importance" if is_random else worse.method, total)

    @property
    def shows_in_draws(self) -> bool:
        """Whether the error is unknown, or too large to hide within that of counting."""
        return not self.error < BELOW_COUNTING

    def given(self, chance: float) -> "Accuracy":
        """Return the accuracy after conditioning on an event with this probability."""
        return replace(self, error=self.error / max(chance, self.error)) if self.error > 0 else self

    def distorted(self, always: bool) -> "Accuracy":
        """Return the accuracy after a step that may magnify any error, or `always` makes one."""
        return UNKNOWN if always or self.error else self

    def estimate(self, value: float) -> Estimate:
        """Return a value with this accuracy."""
        return Estimate(value, self.error, self.method)


UNKNOWN = Accuracy("approximation", np.nan)


def _has_enough(share: Any, effective: Any) -> Array:
    return np.minimum(share, 1 - share) * effective > ENOUGH_HITS - HITS_ROUNDING
