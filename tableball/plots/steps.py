"""What the plots are given: posteriors, draws and paths, all read as labelled steps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import xarray as xr

from tableball.plots.distributions import Distribution, Empirical, Tabulated
from tableball.plots.text import literal
from tableball.posterior import Posterior

type Step = Posterior | xr.DataTree
type Source = xr.DataTree | Mapping[Any, Step]


@dataclass(frozen=True)
class Steps:
    """Beliefs in order. Those of a path are labelled by their values along its `dim`."""

    by_label: Mapping[Any, Step]
    dim: str | None = None

    @classmethod
    def read(cls, source: Source, coords: Mapping[str, Any] | None = None) -> Self:
        """Take a mapping as it is, or cut a path into the steps that `coords` selects."""
        if isinstance(source, xr.DataTree) and (dim := step_dim(source)):
            values = source.dataset[dim]
            chosen = values.sel({dim: (coords or {}).get(dim, slice(None))}).values.ravel()
            order = values.values.tolist()
            return cls({x: source.isel({dim: order.index(x)}) for x in chosen.tolist()}, dim)
        return cls(as_mapping(source))

    def __post_init__(self) -> None:
        if not self.by_label:
            raise ValueError("steps is empty: give at least one posterior.")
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
            raise ValueError("There is no variable to plot.")
        return [wanted] if isinstance(wanted, str) else list(dict.fromkeys(wanted))


def step_dim(source: object) -> str | None:
    """Return the dim along which a path runs, or None for anything else, one step of it too."""
    if isinstance(source, xr.DataTree) and source.attrs.get("step_dim") in source.dims:
        return source.attrs["step_dim"]
    return None


def as_mapping(source: object) -> Mapping:
    """Refuse what is not a mapping of labels. A DataTree would pass for one, of its groups."""
    if not isinstance(source, Mapping) or isinstance(source, xr.DataTree):
        raise TypeError(
            f"The first argument must map labels to posteriors or be a path, "
            f"and this {type(source).__name__} is neither."
        )
    return source


def check_step(label: Any, step: object) -> None:
    """Refuse what is not a posterior, draws, or one step of a path."""
    if not isinstance(step, Posterior | xr.DataTree):
        raise TypeError(f"{label!r} is a {type(step).__name__}, not a Posterior or DataTree.")
    if dim := step_dim(step):
        raise ValueError(f"{label!r} is a whole path. Pick one step, with path.sel({dim}=...).")
    if isinstance(step, xr.DataTree) and "posterior" not in step and "density" not in step:
        raise ValueError(f"{label!r} has no posterior group.")


def find(name: str, label: Any, step: Step) -> Distribution:
    """Return a variable's distribution at one step."""
    if name not in (known := _known(step)):
        raise KeyError(f"{label!r} has no variable {name!r}. It has {known}.")
    if isinstance(step, Posterior):
        return step[name]
    return Empirical(step.posterior[name]) if "posterior" in step else Tabulated(step, name)


def _known(step: Step) -> list[str]:
    if isinstance(step, Posterior):
        return list(step)
    return list(map(str, step["posterior" if "posterior" in step else "density"].data_vars))
