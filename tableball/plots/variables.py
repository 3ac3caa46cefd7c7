"""One variable, read from every step of a plot, whether the step is exact or made of draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from tableball.plots.distributions import Distribution, all_whole, quantiles
from tableball.plots.steps import Step, find

MAX_BARS = 30  # an unlabelled variable with more states than this is drawn as a curve


@dataclass(frozen=True)
class Variable:
    """A variable's distribution at each step, and any draws to compare with it there."""

    name: str
    steps: list[Distribution]
    draws: list[Distribution | None]

    @classmethod
    def read(cls, name: str, steps: Mapping[Any, Step], draws: Mapping[Any, Step]) -> Self:
        """Find the variable in every step, and see that its elements are the same in all."""
        main = {label: find(name, label, step) for label, step in steps.items()}
        beside = {label: find(name, label, step) for label, step in draws.items()}
        first_label, first = next(iter(main.items()))
        for label, other in [*main.items(), *beside.items()]:
            if _coords(other) != _coords(first):
                raise ValueError(
                    f"{name!r} has different elements in {first_label!r} and {label!r}: "
                    f"{_coords(first)} and {_coords(other)}."
                )
        return cls(name, list(main.values()), [beside.get(label) for label in steps])

    def elements(self) -> xr.DataArray:
        """Return each element's flat position, labelled so that xarray can select among them."""
        first = self.steps[0]
        positions = np.arange(np.prod(first.shape, dtype=int)).reshape(first.shape)
        return xr.DataArray(positions, dims=first.dims, coords=first.coords)

    def map[T](self, function: Callable[[Distribution], T]) -> tuple[list[T], list[T | None]]:
        """Apply a function to the steps, and to the draws where there are any."""
        beside = [None if sampled is None else function(sampled) for sampled in self.draws]
        return [function(step) for step in self.steps], beside

    def bars(self, labels: Sequence[object] | None) -> tuple[np.ndarray, list[str]] | None:
        """Return the states to draw as bars and their names, or None if a curve suits better."""
        states = self._states()
        if labels is None:
            labels = next((step.labels for step in self.steps if step.labels is not None), None)
        if labels is not None:
            labelled = np.arange(len(labels))
            if states is None or not np.isin(states, labelled).all():
                raise ValueError(
                    f"{self.name!r} has {len(labels)} labels, "
                    f"but takes values other than 0 to {len(labels) - 1}."
                )
            return labelled, [str(label) for label in labels]
        if states is None or len(states) > MAX_BARS:
            return None
        if not all_whole(states):
            return states, [f"{state:.4g}" for state in states]
        if states[-1] - states[0] < MAX_BARS:
            states = np.arange(states[0], states[-1] + 1)
        return states, [f"{state:.0f}" for state in states]

    def _states(self) -> np.ndarray | None:
        """Find every state with a probability above 0.5%, be it an integer or not."""
        if not all(step.discrete for step in self.steps):
            return None
        levels = np.linspace(0.001, 0.999, 201)
        everything = [*self.steps, *(sampled for sampled in self.draws if sampled is not None)]
        return np.unique([quantiles(distribution, levels) for distribution in everything])


def _coords(distribution: Distribution) -> list[list]:
    return [np.asarray(distribution.coords[dim]).tolist() for dim in distribution.dims]
