"""The operations of a `Table`, which holds a log probability for each cell of a labelled array."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from scipy import special

from tableball.errors import NoPosterior
from tableball.expr.kernels import Array
from tableball.forms.cells import along, closed_ends, ends, is_cells, require_room, shares_within
from tableball.forms.events import Event, Values, is_numeric, require_labels
from tableball.forms.form import CannotAnswer, Form, continuous
from tableball.forms.notebook import cells_as_html
from tableball.forms.weights import labelled, log_weights, matched, weighted_moments
from tableball.montecarlo.estimate import UNKNOWN, Accuracy, Estimate, Method

MAX_SHOWN_CELLS = 20
# Mass in an open-ended cell can only be put on its one edge. No more than this much is put there.
MAX_OPEN_ENDED_MASS = 0.01
UNIFORM_VARIANCE = 1 / 12  # on an interval of length one


@dataclass(frozen=True)
class Tally:
    """The draws that a table was counted from."""

    kept: int
    calls: int
    efficiency: float = 1.0  # the effective sample size, for each draw that is kept
    method: Method = "draws"


class BaseTable(Form):
    """A `Table` without its conversions to other forms, which `public.py` adds."""

    def __init__(self, weights: Any = None, /, **coords: Any) -> None:
        self._hold(log_weights(weights, coords), Accuracy(), None)

    @classmethod
    def from_logs(cls, logs: Any, /, **coords: Any) -> Self:
        """Return the table for the logs of the weights, which may be too small for floats."""
        array = labelled(logs, coords)
        if not (array < np.inf).all():
            raise ValueError("the log of a weight cannot be NaN or +inf")
        return cls._of(array)

    @classmethod
    def from_cells(
        cls,
        logs: Array,
        axes: Mapping[str, pd.Index],
        accuracy: Accuracy,
        tally: Tally | None = None,
    ) -> Self:
        """Return the table that another form, or a posterior, converts to."""
        return cls._of(labelled(logs, axes), accuracy, tally)

    @classmethod
    def _of(
        cls, logs: xr.DataArray, accuracy: Accuracy | None = None, tally: Tally | None = None
    ) -> Self:
        table = cls.__new__(cls)
        table._hold(logs, accuracy or Accuracy(), tally)
        return table

    def _hold(self, logs: xr.DataArray, accuracy: Accuracy, tally: Tally | None) -> None:
        if (peak := logs.values.max()) == -np.inf:
            raise NoPosterior(f"every cell of the table of {list(logs.dims)} has weight zero")
        shifted = logs.values - peak
        self._logs = logs.copy(deep=False, data=shifted - special.logsumexp(shifted))
        self._accuracy, self._tally = accuracy, tally

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables, which are the dims."""
        return tuple(map(str, self._logs.dims))

    @property
    def probabilities(self) -> xr.DataArray:
        """The probability of each cell."""
        return self._logs.copy(data=np.exp(self._logs.values)).rename("probability")

    @property
    def log_probabilities(self) -> xr.DataArray:
        """Their logs, which do not underflow."""
        return self._logs.copy().rename("log_probability")

    @property
    def _axes(self) -> dict[str, pd.Index]:
        return {name: self._logs.indexes[name] for name in self.names}

    @property
    def _title(self) -> str:
        source = f"{self._tally.kept:,} draws" if self._tally else self._accuracy.method
        if self._tally and self._tally.method == "importance":
            source = f"importance: {source}"
        return f"Table of {self._logs.size:,} cells ({source})"

    def __repr__(self) -> str:
        frame = self.probabilities.to_series().to_string(max_rows=MAX_SHOWN_CELLS)
        return f"<{self._title}>\n{frame}"

    def _repr_html_(self) -> str:
        return cells_as_html(self._title, self.probabilities)

    def entropy(self) -> float:
        """Return the entropy of the cells, in nats."""
        return float(special.entr(np.exp(self._logs.values)).sum())

    def multiply(self, other: Self) -> Self:
        """Return the normalised product, cell by cell: both hold (AND).

        Variables that only one table has make a joint. On those that they share, `other` acts as
        a likelihood or as a conditional distribution.
        """
        self._require_alike(other)
        require_room({**self._logs.sizes, **other._logs.sizes}.values())
        shared = [axis for name, axis in self._axes.items() if name in other.names]
        logs = self._logs + matched(other._logs, self._logs)
        if logs.values.max() == -np.inf:
            raise NoPosterior(
                "the tables contradict each other: each rules out what the other allows"
            )
        accuracy = self._derived_accuracy + other._derived_accuracy
        if shared:
            accuracy = accuracy.distorted(any(map(is_cells, shared)))
        return self._of(logs, accuracy)

    def temper(self, power: float) -> Self:
        """Return each cell to a power, normalised. ``table ** power`` does the same.

        Power 0 leaves a likelihood with no say, and a power above 1 counts it again.
        """
        if not 0 <= power < np.inf:
            raise ValueError(f"the power must be finite and at least 0, not {power}")
        logs = self._logs * power if power else xr.zeros_like(self._logs)
        return self._of(
            logs, self._derived_accuracy.distorted(any(map(is_cells, self._axes.values())))
        )

    def __pow__(self, power: float) -> Self:
        return self.temper(power)

    def mix(self, other: Self, weight: float = 0.5) -> Self:
        """Return the mixture that is `other` with probability `weight`: one of them holds (OR)."""
        self._require_alike(other)
        if set(self.names) != set(other.names):
            raise ValueError(
                f"a mixture needs the same variables, not {self.names} and {other.names}"
            )
        if not 0 <= weight <= 1:
            raise ValueError(f"the weight must lie between 0 and 1, not at {weight}")
        with np.errstate(divide="ignore"):
            parts = (
                self._logs + np.log1p(-weight),
                matched(other._logs, self._logs) + np.log(weight),
            )
        return self._of(
            xr.apply_ufunc(np.logaddexp, *parts), self._derived_accuracy + other._derived_accuracy
        )

    @property
    def _derived_accuracy(self) -> Accuracy:
        """The accuracy to pass to a table made from this one, whose cells are not plain counts."""
        return self._accuracy.distorted(True) if self._tally else self._accuracy

    def _shares(self, event: Event) -> Array:
        """Return how much of each cell is in the event."""
        shares, axes = np.ones(self._logs.shape), self._axes
        for name, condition in event.where.items():
            if not is_cells(axis := axes[name]):
                if self._tally is None:  # draws may simply have missed a state
                    require_labels(name, condition, axis)
                within = Event({name: condition}).holds({name: axis.to_numpy()})
            elif condition.listed is None:
                within = shares_within(axis, condition)
            else:
                raise continuous(name)
            shares *= along(self.names.index(name), len(axes), within)
        if event.test is not None:
            if any(map(is_cells, axes.values())):
                raise CannotAnswer(
                    "a Table cannot tell how much of a cell meets a function. Sum the continuous "
                    "variables out or give their ranges as slices. A Sampler takes any event"
                )
            rows = self._states(np.arange(shares.size))
            shares *= Event({}, event.test).holds(rows).reshape(shares.shape)
        return shares

    def _states(self, cells: Array, position: Any = 0.5) -> dict[str, Array]:
        """Return each variable's state in these cells or, if continuous, a position across them."""
        states, positions = {}, np.broadcast_to(position, (len(self.names), len(cells)))
        places = np.unravel_index(cells, self._logs.shape)
        for (name, axis), at, across in zip(self._axes.items(), places, positions, strict=True):
            if is_cells(axis):
                left, right = closed_ends(axis)
                states[name] = left[at] + across * (right - left)[at]
            else:
                states[name] = axis.to_numpy()[at]
        return states

    def _error_of_cut_cells(self, shares: Array) -> float:
        """Return the most by which the cells that an event cuts can change its probability."""
        cut = (shares > 0) & (shares < 1)
        return float(np.exp(self._logs.values[cut]) @ np.maximum(shares, 1 - shares)[cut])

    def _prob(self, event: Event) -> Estimate:
        shares = self._shares(event)
        value = min(1.0, float((np.exp(self._logs.values) * shares).sum()))
        accuracy = self._accuracy + Accuracy.of("cells", self._error_of_cut_cells(shares))
        if (tally := self._tally) is None:
            return accuracy.estimate(value)
        hits, effective = round(value * tally.kept), tally.kept * tally.efficiency
        counted = Estimate.of_share(value, effective, tally.method, tally.kept, hits, tally.calls)
        return counted.widened(accuracy.error)

    def _density(self, event: Event) -> Estimate:
        axes = self._axes
        if not any(is_cells(axes[name]) for name in event.where):
            return self._prob(event)
        where, volume = {}, 1.0
        for name, condition in event.where.items():
            where[name] = condition.at
            if is_cells(axes[name]):
                [place] = axes[name].get_indexer([condition.at])
                if place < 0 or np.isinf((cell := axes[name][place]).length):
                    raise CannotAnswer(
                        f"{name} = {condition.at} is beyond the Table's closed cells. "
                        "A Parametric has a density everywhere"
                    )
                where[name], volume = slice(cell.left, cell.right), volume * cell.length
        if not (chance := self.prob(where)).reliable:
            raise CannotAnswer(f"that cell has {chance}. A Parametric has a density everywhere")
        return UNKNOWN.estimate(chance.value / volume)

    def _sum_out(self, names: Sequence[str]) -> Self:
        self._others(names)
        logs = self._logs.reduce(special.logsumexp, list(set(names)))
        return self._of(logs, self._accuracy, self._tally)

    def _condition(self, event: Event) -> Self:
        shares = self._shares(event)
        with np.errstate(divide="ignore"):
            logs = self._logs + np.log(shares)
        if logs.values.max() == -np.inf:
            cause = "was met by none of the draws" if self._tally else "has probability zero"
            raise NoPosterior(f"the condition ({event}) {cause}")
        chance, tally = float(np.exp(logs.values).sum()), self._tally
        accuracy = (self._accuracy + Accuracy.of("cells", self._error_of_cut_cells(shares))).given(
            chance
        )
        if tally:
            tally = replace(tally, kept=round(tally.kept * chance))
        return self._of(logs, accuracy, tally)._sum_out(event.fixed)

    def _densest(self) -> dict[str, Any]:
        """Return each variable's state, or centre, in the cell with the most mass for its size."""
        logs = self._logs.values
        for place, axis in enumerate(self._axes.values()):
            if is_cells(axis):
                left, right = ends(axis)
                logs = logs - along(place, logs.ndim, np.log(right - left))
        return {name: x[0] for name, x in self._states(np.array([logs.argmax()])).items()}

    def _moments(self) -> tuple[list[str], Array, Array]:
        """Return the numeric variables, and their mean and covariance if each cell is uniform."""
        self._require_closed()
        chances, states = self.probabilities, self._states(np.arange(self._logs.size))
        centres = {name: x for name, x in states.items() if is_numeric(x)}
        mean, between_cells = weighted_moments(centres, chances.values.ravel())
        within_cells = dict.fromkeys(centres, 0.0)
        for name, axis in self._axes.items():
            if is_cells(axis):
                left, right = closed_ends(axis)
                variances = xr.DataArray(UNIFORM_VARIANCE * (right - left) ** 2, dims=name)
                within_cells[name] = float(chances.dot(variances).sum())
        return list(centres), mean, between_cells + np.diag(list(within_cells.values()))

    def _require_closed(self) -> None:
        """Raise if much lies in open-ended cells, whose mass can only be put on their one edge."""
        for name, axis in self._axes.items():
            if is_cells(axis):
                share = float(self.probabilities.isel({name: np.isinf(axis.length)}).sum())
                if share > MAX_OPEN_ENDED_MASS:
                    raise CannotAnswer(
                        f"{share:.0%} of {name} lies in open-ended cells, and the Table does not "
                        "know where. Widen its edges, or convert the form that it came from"
                    )

    def _draw(self, size: int, rng: np.random.Generator) -> Values:
        cells = rng.choice(self._logs.size, size, p=np.exp(self._logs.values).ravel())
        return self._states(cells, rng.random((len(self.names), size)))
