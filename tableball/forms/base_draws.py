"""The operations of `Draws`: estimates from a finite set of draws, with their errors."""

from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from math import isqrt, prod
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from tableball.arguments import Seed
from tableball.errors import NoPosterior
from tableball.expr.kernels import Array
from tableball.forms.cells import Edges, cells_of, requested, require_room
from tableball.forms.events import Event, Values, is_numeric
from tableball.forms.form import CannotAnswer, Form, continuous, require_apart
from tableball.forms.weights import weighted_moments
from tableball.montecarlo.estimate import ENOUGH_HITS, UNKNOWN, Estimate
from tableball.montecarlo.subset_simulation import effective_ancestors
from tableball.montecarlo.tails import has_heavy_tail
from tableball.text import element_names

# No more draws than this cannot tell a continuous variable from a state that they happened to miss.
SMALL_BATCH = 100


class BaseDraws(Form):
    """`Draws` without its conversions to other forms, which `public.py` adds."""

    def __init__(self, source: Any, var_names: str | list[str] | None = None) -> None:
        self._chains: tuple[int, int] | None = None
        self._ancestors: Array | None = None  # of each draw, if subset simulation made them
        self._approximate = False  # whether what was drawn from only stands in for the truth
        self._bias = 0.0  # that importance sampling may have left in them, in sds
        if isinstance(source, xr.DataTree | xr.Dataset):
            from arviz_base import extract  # ArviZ is slow to load, and only chains need it

            dataset: Any = extract(
                cast(xr.DataTree, source), var_names=var_names, combined=False, keep_dataset=True
            )
            self._chains = dataset.sizes["chain"], dataset.sizes["draw"]
            source = {}
            for name, x in dataset.transpose("chain", "draw", ...).items():
                source |= _columns(name, x.values, [x[dim].values for dim in x.dims[2:]])
        elif var_names is not None:
            source = {name: source[name] for name in np.atleast_1d(var_names).tolist()}
        self._values = checked(source)
        self.calls = len(next(iter(self._values.values())))
        self._places = np.arange(self.calls)  # of the kept draws, among all that were made

    @property
    def names(self) -> tuple[str, ...]:
        """The names of the variables."""
        return tuple(self._values)

    def __len__(self) -> int:
        return len(self._places)

    def __getitem__(self, name: str) -> Array:
        self._require([name])
        return self._values[name].copy()

    def __repr__(self) -> str:
        return f"<Draws of {list(self.names)}: {len(self):,} kept of {self.calls:,}>"

    def _with(self, values: Values) -> Self:
        changed = copy(self)
        changed._values = dict(values)
        return changed

    def _only(self, rows: Any) -> Self:
        kept = self._with({name: x[rows] for name, x in self._values.items()})
        kept._places = self._places[rows]
        return kept

    def _marked(self, approximate: bool, bias: float = 0.0) -> Self:
        marked = copy(self)
        marked._approximate |= approximate
        marked._bias = max(self._bias, bias)
        return marked

    def _reported(self, estimate: Estimate) -> Estimate:
        """Withhold the error of counting, if that is not all of the error."""
        if self._approximate:
            return UNKNOWN.estimate(estimate.value)
        return replace(estimate, method="importance") if self._bias else estimate

    def _effective_size(self, series: Array | None = None) -> float:
        """Return how many independent draws from the truth itself would be as precise.

        A bias of b sds adds b² to the 1 / n by which n draws err. A condition that discards draws
        magnifies both alike.
        """
        return self._independent_size(series) / (1 + self.calls * self._bias**2)

    def _independent_size(self, series: Array | None) -> float:
        """Return the effective sample size of a series, or else the least of any variable."""
        if self._ancestors is not None:
            return effective_ancestors(self._ancestors[self._places])
        if self._chains is None or len(self) < 2:
            return len(self)
        if series is None:
            scalars = [x if is_numeric(x) else pd.factorize(x)[0] for x in self._values.values()]
            varying = [x for x in scalars if x.ndim == 1 and (x != x[0]).any()]
            return min(map(self._independent_size, varying), default=1.0)
        from arviz_stats.base import array_stats

        # A mean over the kept draws errs by the sum of these residuals, which lie along the chains.
        residuals = np.zeros(self._chains)
        residuals.flat[self._places] = (series - series.mean()) / (series.std() or 1)
        share = array_stats.ess(residuals, method="mean") / residuals.size
        return max(1.0, len(self) * float(np.minimum(np.nan_to_num(share), 1)))

    def _holds(self, event: Event) -> Array:
        self._require(event.where)
        if not len(self):
            return np.zeros(0, dtype=bool)
        for name, condition in event.where.items():
            x = self._values[name]
            unseen = condition.listed and len(x) > SMALL_BATCH and not condition.holds(x).any()
            if unseen and _is_continuous(x):
                raise continuous(name)
        return event.holds(self._values)

    def _prob(self, event: Event) -> Estimate:
        hit = self._holds(event)
        count, effective = (int(hit.sum()), len(self), self.calls), self._effective_size(hit)
        if not Estimate.counted(*count, effective).reliable:
            # A few hits cannot show how sticky the chains are, so assume the worst of any variable.
            effective = min(effective, self._effective_size())
        return self._reported(Estimate.counted(*count, effective))

    def _density(self, event: Event) -> Estimate:
        if any(_is_continuous(self._values[name]) for name in event.where):
            raise CannotAnswer(
                "draws can be counted, but they have no density. A Parametric has one, and a Table "
                "gives the average over a cell"
            )
        return self._prob(event)

    def expect(self, quantity: str | Callable[[Values], ArrayLike]) -> Estimate:
        """Return the mean of a variable, or of a function that gives a number for each draw.

        Its error is infinite if the draws' tails are too heavy for a standard error.
        """
        self._require_some(2)
        x = np.asarray(quantity(dict(self._values)) if callable(quantity) else self[quantity])
        if x.shape != (len(self),) or not is_numeric(x):
            raise TypeError(
                f"a mean needs one number for each draw, not {x.dtype} of shape {x.shape}"
            )
        # An indicator's mean is a probability. But zeros alone may hide a rare payoff of any size.
        if x.dtype == bool or np.array_equal(np.unique(x), [0, 1]):
            return self.prob(lambda _: x == 1)
        sd = np.inf if has_heavy_tail(x) else x.std(ddof=1)
        return self._reported(
            Estimate.of_mean(x.mean(), sd, self._effective_size(x), len(self), self.calls)
        )

    def multiply(self, other: Any, random_seed: Seed = None) -> Self:
        """Return each draw with more variables beside it. `Sampler.multiply` describes `other`."""
        rng = np.random.default_rng(random_seed)
        if hasattr(other, "run"):
            more = other.run(max(1, len(self)), rng)._only(slice(len(self)))
            kept, values = (
                self._only(more._places)._marked(more._approximate, more._bias),
                more._values,
            )
        elif callable(other):
            kept, values = self, checked(other(dict(self._values), rng), len(self))
        else:
            raise TypeError(
                f"draws need a Sampler or a function to multiply by, not a {type(other).__name__}; "
                "a Table or a Parametric has to_sampler()"
            )
        require_apart(self.names, values)
        return kept._with(kept._values | values)

    def _sum_out(self, names: Sequence[str]) -> Self:
        return self._with({name: self._values[name] for name in self._others(names)})

    def _condition(self, event: Event) -> Self:
        return self._only(self._holds(event))._sum_out(event.fixed)

    def _require_some(self, least: int) -> None:
        if len(self) < least:
            raise NoPosterior(
                f"{len(self)} of {self.calls:,} draws met conditions that are rare or impossible. "
                "Make more draws, or use Sampler.sample or Sampler.steer"
            )

    def _scalars(self) -> dict[str, Array]:
        """Return the variables with each array's elements apart."""
        self._require_some(1)
        columns: dict[str, Array] = {}
        for name, x in self._values.items():
            columns |= _columns(name, x, list(map(range, x.shape[1:])))
        return columns

    def _typical(self) -> dict[str, Any]:
        """Return the commonest state of the discrete variables, and the others' medians in it."""
        frame = pd.DataFrame(self._scalars())
        if discrete := [name for name in frame if not _is_continuous(frame[name].to_numpy())]:
            states = frame.groupby(discrete).ngroup()
            commonest = frame[states == states.mode()[0]]
            frame = commonest if len(commonest) >= ENOUGH_HITS else frame
        return {name: x.mode()[0] if name in discrete else x.median() for name, x in frame.items()}

    def _histogram(self, edges: Edges) -> tuple[Array, dict[str, pd.Index]]:
        """Return the number of draws in each cell, and the axes of the cells."""
        scalars, axes, places = self._scalars(), {}, []
        requests = requested(edges, (name for name, x in scalars.items() if _is_continuous(x)))
        for name, x in scalars.items():
            if name in requests:
                span = [x.min(), x.max()]
                axes[name] = cells_of(requests[name], span.copy, span)
                places.append(np.searchsorted(axes[name].right, x))
            else:
                codes, axes[name] = pd.factorize(pd.Index(x), sort=True)
                places.append(codes)
        require_room(shape := tuple(map(len, axes.values())))
        cells = np.ravel_multi_index(tuple(places), shape)
        return np.bincount(cells, minlength=prod(shape)).reshape(shape), axes

    def _moments(self) -> tuple[list[str], Array, Array]:
        """Return the names of the numeric variables, their means and their covariance."""
        numbers = {name: x for name, x in self._scalars().items() if is_numeric(x)}
        return list(numbers), *weighted_moments(numbers, np.full(len(self), 1 / len(self)))


def checked(draws: Any, size: int | None = None) -> dict[str, Array]:
    """Return draws as arrays by name, with one row for each draw."""
    if not isinstance(draws, Mapping | pd.DataFrame) or not len(draws.keys()):
        raise TypeError(
            f"draws must be arrays by name, as in {{'x': x}}, not a {type(draws).__name__}"
        )
    values = {name: np.array(x) for name, x in draws.items()}
    for name, x in values.items():
        size = len(x) if size is None and x.ndim else size
        if x.shape[:1] != (size,):
            raise ValueError(
                f"{name} needs a row for each of {size} draws, but has shape {x.shape}"
            )
        if pd.isna(x).any():
            raise ValueError(f"some draws of {name} are NaN")
    return values


def joined[D: BaseDraws](batches: Sequence[D]) -> D:
    """Return batches of independent draws as one."""
    whole = type(batches[0])(
        {name: np.concatenate([b._values[name] for b in batches]) for name in batches[0].names}
    )
    whole.calls = sum(batch.calls for batch in batches)
    return whole._marked(batches[0]._approximate, batches[0]._bias)


def _columns(name: str, x: Array, coords: Sequence[Any]) -> dict[str, Array]:
    names = element_names(name, coords)
    return dict(zip(names, x.reshape(-1, len(names) or 1).T, strict=False))


def _is_continuous(x: Array) -> bool:
    """Guess from draws: floats are continuous unless they are whole, or just a few that recur."""
    if x.dtype.kind != "f":
        return False
    few = isqrt(len(x))

    def has_many_values(some: Array) -> bool:
        return bool((some != some.round()).any()) and len(np.unique(some)) > few

    return has_many_values(x[: 2 * few]) or has_many_values(x)  # the first draws usually settle it
