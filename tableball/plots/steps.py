"""What the plots are given: posteriors, draws and paths, all read as labelled steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xarray as xr

from tableball.checking.draws import SAMPLE_DIMS
from tableball.marginals.information import picked
from tableball.plots.distributions import Distribution, Empirical, Tabulated
from tableball.plots.text import literal
from tableball.posterior import Posterior

type Step = Posterior | xr.DataTree
type Source = Step | Mapping[Any, Step]


@dataclass(frozen=True)
class Steps:
    """Beliefs in order. Those of a path are labelled by their values along its `dim`."""

    by_label: Mapping[Any, Step]
    dim: str | None = None

    @classmethod
    def read(cls, source: Source, coords: Mapping[str, Any] | None = None) -> Self:
        """Label what is not a path, or cut a path into the steps that `coords` selects."""
        if isinstance(source, xr.DataTree) and (dim := step_dim(source)):
            values = source.dataset[dim]
            chosen = pick(values, {dim: (coords or {}).get(dim, slice(None))}).values.ravel()
            order = values.values.tolist()
            return cls({x: source.isel({dim: order.index(x)}) for x in chosen.tolist()}, dim)
        return cls(as_mapping(source))

    def __post_init__(self) -> None:
        if not self.by_label:
            raise ValueError("steps is empty: give at least one posterior, or step of a path.")
        for label, step in self.by_label.items():
            check_step(label, step)

    @property
    def names(self) -> list[str]:
        """The labels, ready to print."""
        if self.dim is None:
            return [literal(label) for label in self.by_label]
        return [f"{x:,}" if isinstance(x, int) else f"{x:.4g}" for x in self.by_label]

    def var_names(self, wanted: str | Sequence[str] | None) -> list[str]:
        """Return the names `wanted`, by default the first step's free variables."""
        if wanted is None:
            first = next(iter(self.by_label.values()))
            wanted = first.var_names if isinstance(first, Posterior) else _known(first)
        if not len(wanted):
            raise ValueError(
                "There is no variable to plot: var_names, or the first step, is empty."
            )
        return [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))


def step_dim(source: object) -> str | None:
    """Return the dim along which a path runs, or None for anything else, one step of it too."""
    if isinstance(source, xr.DataTree) and source.attrs.get("step_dim") in source.dims:
        return source.attrs["step_dim"]
    return None


def as_mapping(source: object) -> Mapping:
    """Give a lone posterior a label. A DataTree would pass for a mapping, of its groups."""
    if isinstance(source, xr.DataTree) and (dim := source.attrs.get("step_dim")):
        return {f"{dim} {source.dataset[dim].item():g}": source}
    if isinstance(source, Posterior | xr.DataTree):
        return {"posterior": source}
    if not isinstance(source, Mapping):
        raise TypeError(
            "The first argument must map labels to posteriors, or be one posterior or a path, "
            f"not a {type(source).__name__}. tableball.solve gives a model's posterior."
        )
    return source


def check_step(label: Any, step: object) -> None:
    """Refuse what is not a posterior, draws, or one step of a path."""
    if not isinstance(step, Posterior | xr.DataTree):
        raise TypeError(
            f"{label!r} is a {type(step).__name__}. Give a Posterior, from tableball.solve, "
            "or a DataTree of draws."
        )
    if dim := step_dim(step):
        raise ValueError(f"{label!r} is a whole path. Pick one step, with path.sel({dim}=...).")
    if isinstance(step, xr.DataTree) and "posterior" not in step and "density" not in step:
        raise ValueError(f"{label!r} has no posterior group, only {list(step.children)}.")


def coords_of(name: str, label: Any, step: Step) -> dict[str, np.ndarray]:
    """Return the labels along each of a variable's own dims."""
    if name not in (known := _known(step)):
        raise KeyError(f"{label!r} has no variable {name!r}. It has {known}.")
    if isinstance(step, Posterior):
        return step[name].coords
    values = step["posterior" if "posterior" in step else "mean"].dataset[name]
    return {str(dim): values[dim].values for dim in values.dims if dim not in SAMPLE_DIMS}


def find(name: str, step: Step, places: np.ndarray) -> Distribution:
    """Return the distribution, at one step, of a variable's elements at these flat positions."""
    if isinstance(step, Posterior):
        return picked(step[name], places)
    if "posterior" not in step:
        return Tabulated(step, name, places)
    draws = step["posterior"].dataset[name].transpose(*SAMPLE_DIMS, ...).values
    draws = draws.reshape(draws.shape[0] * draws.shape[1], -1)[:, places]
    if not np.isfinite(draws).all():
        raise ValueError(f"The draws of {name!r} are not all finite: leave it out of var_names.")
    return Empirical(draws)


def pick[T: (xr.Dataset, xr.DataArray)](values: T, coords: Mapping[str, Any]) -> T:
    """Select by label, and say what there is to choose from if that fails."""
    for dim, wanted in coords.items():
        if dim not in values.dims:
            raise ValueError(f"coords has {dim!r}, but the dims to plot are {list(values.dims)}.")
        try:
            values = values.sel({dim: wanted})
        except (KeyError, TypeError, ValueError):
            known = np.array2string(values[dim].values, separator=", ", threshold=20)
            raise ValueError(f"coords asks for {wanted!r}, but {dim} has {known}.") from None
    return values


def _known(step: Step) -> list[str]:
    if isinstance(step, Posterior):
        return list(step)
    return list(map(str, step["posterior" if "posterior" in step else "density"].data_vars))
