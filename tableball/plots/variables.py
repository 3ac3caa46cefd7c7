"""One variable, read from every step of a plot, whether the step is exact or made of draws."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from tableball.plots.distributions import Distribution, all_whole, quantiles
from tableball.plots.steps import Step, coords_of, find, pick

MAX_BARS = 30  # an unlabelled variable with more states than this is drawn as a curve


@dataclass(frozen=True)
class PlottedVariable:
    """The elements of a variable to plot, at each step and in any draws to compare with it."""

    name: str
    dims: tuple[str, ...]
    steps: list[Distribution]
    draws: list[Distribution | None]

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


def read_variables(
    names: Sequence[str],
    steps: Mapping[Any, Step],
    draws: Mapping[Any, Step],
    coords: Mapping[str, Any] | None,
    step_dims: Sequence[str | None],
) -> tuple[list[PlottedVariable], xr.Dataset]:
    """Return the variables, cut down to what `coords` selects, and those elements with labels."""
    whole = {name: _positions(name, [*steps.items(), *draws.items()]) for name in names}
    wanted = {dim: at for dim, at in (coords or {}).items() if dim not in step_dims}
    elements, variables = pick(xr.Dataset(whole), wanted), []
    for name in names:
        if (places := elements[name].values.ravel()).size:
            main = [find(name, step, places) for step in steps.values()]
            beside = [find(name, draws[at], places) if at in draws else None for at in steps]
            variables.append(PlottedVariable(name, tuple(map(str, whole[name].dims)), main, beside))
    if not variables:
        raise ValueError("There is no element to plot: coords selects nothing.")
    return variables, elements


def _positions(name: str, steps: Sequence[tuple[Any, Step]]) -> xr.DataArray:
    """Return each element's flat position, with its labels, which every step must share."""
    first = coords_of(name, *steps[0])
    for label, step in steps[1:]:
        other = coords_of(name, label, step)
        if len(other) != len(first) or not all(map(np.array_equal, first.values(), other.values())):
            raise ValueError(
                f"{name!r} has different elements in {steps[0][0]!r} and {label!r}: "
                f"{first} and {other}."
            )
    shape = tuple(map(len, first.values()))
    return xr.DataArray(np.arange(np.prod(shape, dtype=int)).reshape(shape), first, tuple(first))
