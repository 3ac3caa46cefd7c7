"""The density of each fold of observations given all the others, as ArviZ reports it.

That density is the evidence with the fold over the evidence without it. The ratio comes from
reweighting where that is accurate, and otherwise from solving again with a power of zero.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from math import hypot

import numpy as np
import pandas as pd
import xarray as xr
from arviz_stats.utils import ELPDDataLOO
from numpy.typing import ArrayLike

from tableball import limits
from tableball.blocks.folds import CHANGES, Folds
from tableball.errors import BudgetExceeded, NoExactSolution, NoPosterior, reworded
from tableball.expr.kernels import Array
from tableball.factors import Factor
from tableball.graph.by_label import aligned
from tableball.graph.parameters import values_behind
from tableball.graph.reading import Reading
from tableball.posterior.leave_one_out.reweighting import Ratios, reweighted
from tableball.posterior.tempering import tempered_likelihoods
from tableball.progress import progress_bar
from tableball.solving.solution import Solution

OVERHEAD_OPERATIONS = 1e7  # to plan and start a solve, however small it is


@dataclass(kw_only=True, repr=False)
class LeaveOneOut(ELPDDataLOO):
    """ArviZ's result of leave-one-out. No draws are smoothed, so it has no Pareto k.

    Attributes
    ----------
    route : str
        ``"importance"`` if any figure rests on importance sampling, and otherwise ``"exact"``.
    error_i : DataArray
        The numerical error of each of `elpd_i`, in nats. If sampled, it is a standard error.
    solved_again : DataArray
        Whether the model had to be solved again without each observation or group.
    """

    route: str
    error_i: xr.DataArray
    solved_again: xr.DataArray

    def _header(self) -> str:
        return (
            f"Computed by leaving out each of {self.n_data_points:,} observations or groups, "
            f"on the {self.route} route.\n"
            f"The numerical error of each is about {float(self.error_i.max()):.1g} nats at most."
        )


def leave_one_out(
    reading: Reading,
    powers: Mapping[str, Array],
    solution: Solution,
    var_name: str | None,
    groups: ArrayLike | None,
) -> LeaveOneOut:
    """Cross-validate one observed variable of a solved model."""
    factor = _observed(reading, var_name)
    labels, coords = _labels(reading, factor, groups)
    folds = Folds(solution.plan.cut.apply(factor.log_density), labels)
    is_tempered = factor.name in powers
    ratios = Ratios.unknown(folds.count) if is_tempered else reweighted(solution, folds)
    logs, errors = ratios
    missing = np.isnan(logs)
    refits = _Refits(reading, powers, solution, factor, labels)
    refits.check_budget(int(missing.sum()) + is_tempered * folds.count)
    waiting = np.flatnonzero(missing.any(axis=0)).tolist()
    shown = solution.plan.route != "exact" and refits.progressbar and len(waiting) > 0
    with progress_bar("Solving again", shown) as report:
        for done, fold in enumerate(waiting):
            report(done, len(waiting))
            if missing[0, fold]:
                logs[0, fold], errors[0, fold] = refits.without(fold, _name(factor, coords, fold))
            if missing[1, fold]:
                logs[1, fold] = refits.once_more(fold)

    def labelled(values: Array, name: str) -> xr.DataArray:
        shape = [len(own) for own in coords.values()]
        return xr.DataArray(values.reshape(shape), coords, list(coords), name)

    elpd_i = -logs[0]
    return LeaveOneOut(
        elpd=float(elpd_i.sum()),
        se=float(np.sqrt(folds.count * elpd_i.var())),
        p=float((logs[1] - elpd_i).sum()),
        n_samples=0,
        n_data_points=folds.count,
        scale="log",
        warning=False,
        good_k=None,  # type: ignore[arg-type]  # as in ArviZ's own k-fold results
        elpd_i=labelled(elpd_i, "elpd_i"),
        route="importance" if refits.any_sampled else "exact",
        error_i=labelled(errors[0], "error_i"),
        solved_again=labelled(missing[0], "solved_again"),
    )


def _observed(reading: Reading, var_name: str | None) -> Factor:
    if reading.first is not None:
        raise ValueError(
            "a posterior from update or predict does not keep its observations apart. "
            "Call loo on one that was solved with all the data"
        )
    factors = {f.name: f for f in reading.likelihoods if f.kind == "observed"}
    if not factors:
        raise ValueError("the model has no observed variable, so there is nothing to leave out")
    if var_name is None and len(factors) == 1:
        [var_name] = factors
    if not isinstance(var_name, str) or var_name not in factors:
        raise ValueError(
            f"var_name must be one of the observed variables, {list(factors)}, and not {var_name!r}"
        )
    factor, rv = factors[var_name], reading.snapshot.observed[var_name]
    shape = factor.log_density.shape
    if not factor.log_density.size:
        raise ValueError(f"{var_name} has no observations, so there is nothing to leave out")
    if len(shape) != rv.ndim - getattr(rv.owner.op, "ndim_supp", 0):
        raise NoExactSolution(f"{var_name} does not have one log density for each observation")
    for name, other in (reading.snapshot.observed | reading.snapshot.potentials).items():
        if other is not rv and rv in values_behind([other]):
            raise NoExactSolution(
                f"{var_name} feeds {name}, so a value that was left out would still inform the "
                f"posterior. To score {var_name} by itself, solve a model without {name}"
            )
    return factor


def _labels(
    reading: Reading, factor: Factor, groups: ArrayLike | None
) -> tuple[Array, dict[str, Array]]:
    """Return the fold of each observation, and the coords that the folds are reported along."""
    shape = factor.log_density.shape
    if groups is None:
        return np.arange(factor.log_density.size), reading.snapshot.coords_of(factor.name, shape)
    dims = [*reading.snapshot.dims.get(factor.name, []), *[None] * len(shape)][: len(shape)]
    if isinstance(groups, xr.DataArray) and set(groups.dims) <= set(dims):
        sizes = {dim or f"axis {i}": shape[i] for i, dim in enumerate(dims)}
        groups = groups.expand_dims({dim: n for dim, n in sizes.items() if dim not in groups.dims})
    in_order, _ = aligned("groups", groups, dims[: np.ndim(groups)], reading.snapshot.coords)
    given = np.asarray(in_order)
    if not given.ndim or given.shape != shape[: given.ndim]:
        raise ValueError(
            f"groups has shape {given.shape}, but the observations of {factor.name} have {shape}. "
            "Give a label for each observation, or for each row"
        )
    labels, names = pd.factorize(given.ravel(), sort=True)
    if (labels < 0).any():
        raise ValueError("groups has missing labels: give every observation one")
    return np.repeat(labels, factor.log_density.size // given.size), {"group": np.asarray(names)}


def _name(factor: Factor, coords: Mapping[str, Array], fold: int) -> str:
    index = np.unravel_index(fold, [len(own) for own in coords.values()])
    places = [f"{dim}={own[i]}" for (dim, own), i in zip(coords.items(), index, strict=True)]
    return f"{factor.name}[{', '.join(places)}]" if places else factor.name


class _Refits:
    """Solves a model again, with another power on one fold."""

    def __init__(
        self,
        reading: Reading,
        powers: Mapping[str, Array],
        solution: Solution,
        factor: Factor,
        labels: Array,
    ) -> None:
        self._reading, self._powers, self._solution = reading, powers, solution
        self._name, self._labels = factor.name, labels.reshape(factor.log_density.shape)
        self._own = np.broadcast_to(powers.get(factor.name, 1.0), self._labels.shape)
        sampling = solution.sampling
        self.progressbar = sampling is not None and sampling.progressbar
        self._sampling = sampling and sampling._replace(progressbar=False)
        self.any_sampled = solution.plan.route != "exact"

    def check_budget(self, solves: int) -> None:
        """Refuse at once if so many solves would take too long."""
        each = sum(part.operations for part in self._solution.plan.parts) + OVERHEAD_OPERATIONS
        if solves * each > limits.MAX_SAMPLED_OPERATIONS:
            raise BudgetExceeded(
                f"leaving out {self._name} would take {solves:,} more solves of {each:.0e} "
                "operations each, which is past the budget. Give groups, to leave out fewer folds"
            )

    def _solved(self, fold: int, power: Array | float) -> Solution:
        own = np.where(self._labels == fold, power, self._own)
        if np.array_equal(own, self._own):
            return self._solution
        evidence = tempered_likelihoods(self._reading, {**self._powers, self._name: own})
        solution = Solution([*self._reading.priors, *evidence], self._solution, self._sampling)
        self.any_sampled |= solution.plan.route != "exact"
        return solution

    def without(self, fold: int, name: str) -> tuple[float, float]:
        """Return the log of the mass without a fold over that with it once, and its error."""
        try:
            without, once = self._solved(fold, 0.0), self._solved(fold, 1.0)
        except NoExactSolution as refusal:
            raise reworded(refusal, f"without {name}, {refusal}") from None
        except NoPosterior as failure:
            raise NoPosterior(
                f"the other data cannot predict {name}: without it, {failure}"
            ) from None
        errors = without.log_mass_error, once.log_mass_error
        return without.log_mass - once.log_mass, hypot(*errors) if self.any_sampled else sum(errors)

    def once_more(self, fold: int) -> float:
        """Return a fold's log density under the whole posterior, or NaN if there is no route."""
        try:
            return (
                self._solved(fold, self._own + CHANGES[1].item()).log_mass - self._solution.log_mass
            )
        except (NoExactSolution, NoPosterior):  # only the effective number of parameters needs it
            return np.nan
