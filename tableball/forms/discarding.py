"""Rejection sampling: condition by discarding draws, forecast the cost, and give up in time."""

import logging
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from math import ceil
from time import perf_counter

from tableball.forms.base_draws import BaseDraws, joined
from tableball.montecarlo.estimate import ENOUGH_HITS, Estimate

_log = logging.getLogger("pymc.tableball")

LARGEST_BATCH = 100_000  # by then a call's overhead is negligible, and more would only take memory
FORECAST_HITS = 100  # the rate then has a standard error of a tenth
FORECAST_CONFIDENCE = 0.9  # of the bound on the rate that is given when too few draws are kept
GIVE_UP_CONFIDENCE = 1 - 1e-6  # that the budget will not do. It is tested after every batch
# The first batches are mostly overhead, so the pace is not judged until this share of time is up.
TRIAL_SHARE_OF_TIME = 0.1
CLOCK_TICK = 1e-9  # seconds. No batch is taken to be quicker
_UNITS = {"years": 365.25 * 86_400, "days": 86_400, "hours": 3600, "s": 1}


@dataclass(frozen=True, repr=False)
class Forecast:
    """The expected cost of getting draws that meet a condition.

    Attributes
    ----------
    draws : int
        How many are wanted.
    rate : float
        The probability that a draw is kept.
    seconds_per_call : float
    at_least : bool
        True if too few were kept to tell, so that `rate` is an upper bound and the costs are lower.
    """

    draws: int
    rate: float
    seconds_per_call: float
    at_least: bool = False

    def __post_init__(self) -> None:
        if not 0 < self.rate <= 1:
            raise ValueError(f"the rate must be above 0 and at most 1, not {self.rate}")

    @property
    def calls(self) -> int:
        """The number of draws to make."""
        return round(self.draws / self.rate)

    @property
    def seconds(self) -> float:
        """The time that they take."""
        return self.calls * self.seconds_per_call

    def __repr__(self) -> str:
        unit = next((unit for unit, length in _UNITS.items() if self.seconds >= 2 * length), "s")
        amount = self.seconds / _UNITS[unit]
        has_two_digits = amount >= 10
        time = f"{amount:,.0f}" if has_two_digits else f"{amount:.2g}"
        about = "at least" if self.at_least else "about"
        return f"{self.draws:,} draws cost {about} {self.calls:,} calls ({time} {unit})"


class OverBudget(Exception):
    """Discarding would take more calls or time than allowed.

    Attributes
    ----------
    forecast : Forecast
    draws : Draws
        Those kept so far.
    """

    forecast: Forecast
    draws: BaseDraws


class Discarding[D: BaseDraws]:
    """Runs a sampler in batches that double, so that a slow one is found out after a few calls."""

    def __init__(
        self, run: Callable[[int], D], wanted: int, max_calls: int, max_seconds: float
    ) -> None:
        if not max_seconds > 0:
            raise ValueError(f"max_seconds must be above 0, not {max_seconds}")
        self._run, self._wanted = run, wanted
        self._max_calls, self._max_seconds = max_calls, max_seconds
        self._kept = self._calls = 0
        self._seconds = self._pace = 0.0

    def _batches(self) -> Iterator[D]:
        size = 1
        while size >= 1:
            start = perf_counter()
            batch = self._run(size)
            elapsed = perf_counter() - start
            self._kept, self._calls = self._kept + len(batch), self._calls + size
            self._seconds, self._pace = self._seconds + elapsed, max(elapsed, CLOCK_TICK) / size
            yield batch
            needed = ceil((self._wanted - self._kept) * self._calls / max(1, self._kept))
            affordable = min(
                self._max_calls - self._calls, (self._max_seconds - self._seconds) / self._pace
            )
            size = int(min(self._calls, LARGEST_BATCH, affordable, max(needed, ENOUGH_HITS)))

    def _lower_bound(self, confidence: float) -> Forecast:
        """Return the least that the cost can be."""
        rate = float(Estimate.counted(self._kept, self._calls).interval(confidence)[1])
        return Forecast(self._wanted, rate, self._pace, at_least=True)

    def _expected(self) -> Forecast:
        if self._kept < ENOUGH_HITS:
            return self._lower_bound(FORECAST_CONFIDENCE)
        return Forecast(self._wanted, self._kept / self._calls, self._pace)

    def forecast(self) -> Forecast:
        """Run until the rate is known to a tenth, or the budget is spent."""
        for _ in self._batches():
            if self._kept >= FORECAST_HITS:
                break
        return self._expected()

    def collect(self) -> D:
        """Run until enough draws are kept, or it is plain that the budget will not do."""
        batches, announced = [], False
        for batch in self._batches():
            batches.append(batch)
            if self._kept >= self._wanted:
                return joined(batches)._only(slice(self._wanted))
            if not announced and ENOUGH_HITS <= self._kept < self._calls:
                _log.info("Discarding: %s", self._expected())
                announced = True
            least = self._lower_bound(GIVE_UP_CONFIDENCE)
            past_trial = self._seconds > TRIAL_SHARE_OF_TIME * self._max_seconds
            slow = past_trial and least.seconds > self._max_seconds
            if least.calls > self._max_calls or slow:
                break
        error = OverBudget(
            f"{self._expected()}, and the budget is {self._max_calls:,} calls or "
            f"{self._max_seconds:g} s. Stopped with {self._kept:,} kept of {self._calls:,}. Raise "
            "max_calls or max_seconds, or use Sampler.steer with a score for how near a draw is"
        )
        error.forecast, error.draws = self._expected(), joined(batches)
        raise error
