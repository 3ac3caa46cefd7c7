"""A trusted run as the reference: its draws stand for the truth, at what they are worth."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr
from numpy.typing import NDArray

from tableball.checking.densities import Arrays, JointDensity, Statistics
from tableball.checking.draws import align, read_draws, read_tree
from tableball.checking.elements import CountedMarginal, Element, split
from tableball.checking.events import JointFault
from tableball.checking.evidence import autocorrelation_time
from tableball.checking.findings import Finding
from tableball.checking.mixing import hidden_slowness, measure_mixing
from tableball.checking.references import Joint, Reference, select_names
from tableball.checking.scalars import HIDDEN_TIME, MIN_ESS, Judgement

HOLDER = "the trusted run"
# The usual limit of 1.01 is passed by chance in one of many scalars that have all converged.
MAX_RHAT = 1.05
# A run that diverges more often than this has probably kept out of some region.
MAX_DIVERGING = 0.001
# An estimated autocorrelation time with d degrees of freedom widens a test at z = 4 as would a
# variance that is larger by (z² + 1) / 2d: the first term of Student's t about the normal.
STUDENT_TERM = 8.5
MAX_TIMED_STATES = 32  # each of so few states has its own stickiness measured
# An sd that is known less well than this, in proportion, rests on a few draws and may not exist.
MAX_SD_ERROR = 0.1
ROUNDING_STEPS = 16  # values that differ by so few steps of floating point are one constant


def is_run(reference: Any) -> bool:
    """Say whether a reference is draws, in any of the forms that `read_draws` takes."""
    if isinstance(reference, str | os.PathLike | xr.DataTree | xr.Dataset):
        return True
    return isinstance(reference, Mapping) and any(
        isinstance(each, np.ndarray | xr.DataArray | list) for each in reference.values()
    )


class TrustedMarginal(CountedMarginal):
    """One variable of a trusted run.

    `fixed` marks the elements that never move, and `doubts` names those that have not converged.
    """

    def __init__(self, name: str, run: xr.DataArray) -> None:
        values = run.values.reshape(run.shape[0] * run.shape[1], *run.shape[2:])
        if not np.isfinite(values).all():
            raise ValueError(
                f"The trusted run's draws of {name!r} are not all finite. "
                "List the other variables in var_names."
            )
        super().__init__(values)
        self.dims = run.dims[2:]
        self.coords = {dim: run[dim].values for dim in self.dims}
        step = np.spacing(np.abs(values).max(axis=0)) if values.dtype.kind == "f" else 0
        self.fixed = np.ptp(self.draws, axis=0) <= ROUNDING_STEPS * step
        # Other samplers store whole numbers as floats.
        self.discrete = not np.any(self.draws % 1) or bool(self.fixed.all())

        self.doubts: list[str] = []
        sizes = np.full(self.shape, float(self.size))
        for element in split(name, run, self):
            if not self.fixed.flat[element.position]:
                sizes.flat[element.position], doubt = _worth(element)
                self.doubts += [doubt] if doubt else []
        self.effective_size = sizes

    def mean(self) -> NDArray:
        """Return the mean of the draws."""
        return self.draws.mean(axis=0)

    def std(self) -> NDArray:
        """Return the sd of the draws, or NaN where their tails are too heavy to show it."""
        sd = self.draws.std(axis=0)
        squares = ((self.draws - self.mean()) / np.where(sd > 0, sd, 1)) ** 2
        error = squares.std(axis=0) / (2 * np.sqrt(self.size))
        return np.where(self.fixed, 0.0, np.where(error < MAX_SD_ERROR, sd, np.nan))


def _worth(element: Element) -> tuple[float, str]:
    """Return how many independent draws a scalar's are worth, and any sign of no convergence."""
    from arviz_stats.base import array_stats  # here, since no other reference needs to wait for it

    draws, ordered = element.draws, np.sort(element.draws, axis=None)
    mixing = measure_mixing(draws, ordered)
    if mixing.ess < MIN_ESS:
        return mixing.ess, f"only {mixing.ess:.0f} draws of {element.name} are effective"
    with np.errstate(all="ignore"):
        rhat = float(array_stats.rhat(draws)) if len(draws) > 1 else 1.0

    time = HIDDEN_TIME if hidden_slowness(element, ordered, mixing) else 1.0
    if 0 < len(element.states) <= MAX_TIMED_STATES:
        visited = element.states[(element.masses > 0) & (element.masses < 1)]
        time = autocorrelation_time(draws == visited[:, None, None]).max(initial=time)
    time = max(time, mixing.time)
    size = mixing.size / time / (1 + STUDENT_TERM / mixing.dof(time))
    return float(size), f"the R-hat of {element.name} is {rhat:.2f}" if rhat > MAX_RHAT else ""


class UnknownDensity(JointDensity):
    """The density behind a run, which its draws do not give."""

    def gaps(self) -> list[str]:
        """Say which faults it cannot show."""
        return ["a single impossible or far-out draw, because a run has no density"]

    def statistics(self, draws: Arrays, exact: Arrays) -> Iterator[Statistics]:
        """Yield nothing."""
        yield from ()


def trusted_reference(
    source: Any, var_names: Sequence[str] | None, present: Sequence[str]
) -> Reference:
    """Read a run as the truth about `var_names`, by default those also `present` in the draws.

    Two samplers seldom keep the same Deterministics and transformed variables.
    """
    source = read_tree(source)
    given = read_draws(source, HOLDER)
    shared = [name for name in given if name in present]
    if var_names is None and not shared:
        raise ValueError(f"No name in common: {HOLDER} has {list(given)}, the draws {present}.")
    names = select_names(var_names, shared, list(given))
    runs = {name: align(name, given[name], None, HOLDER) for name in names}
    if len(sizes := {run.shape[:2] for run in runs.values()}) > 1:
        raise ValueError(
            f"Every variable of {HOLDER} needs the same numbers of chains and draws, "
            f"not {sorted(sizes)}."
        )
    [(chains, length)] = sizes
    marginals = {name: TrustedMarginal(name, run) for name, run in runs.items()}
    doubts = [*_divergences(source), *(x for each in marginals.values() for x in each.doubts)]
    whole = {name: marginal.draws for name, marginal in marginals.items()}
    return Reference(
        marginals,
        [Joint(names, lambda size, rng: whole, UnknownDensity())],
        route="run",
        description=f"a trusted run of {chains} × {length:,}",
        doubt=doubts[0] if doubts else "",
        left_out=[str(name) for name in given if name not in names],
    )


def _divergences(source: Any) -> Iterator[str]:
    if isinstance(source, xr.DataTree) and "sample_stats" in source.children:
        diverging = source["sample_stats"].to_dataset().get("diverging")
        if diverging is not None and diverging.mean() > MAX_DIVERGING:
            yield f"{int(diverging.sum()):,} of its draws diverged"


def hedged(
    truth: Reference, judgements: Sequence[Judgement], faults: Sequence[JointFault]
) -> tuple[list[Judgement], list[JointFault]]:
    """Withhold the verdicts that a trusted run cannot bear out.

    If it has not converged in one scalar it may be wrong in any, so that none can pass or fail.
    """
    unconverged = f"{HOLDER} has not converged"
    kept = []
    for each in judgements:
        element, reason = each.element, unconverged if truth.doubt else ""
        if each.verdict == "fail" and element.marginal.fixed.flat[element.position]:
            reason = f"{HOLDER} never moves, and may be frozen"
        if reason and not len(element.impossible):
            each = replace(each, verdict="inconclusive", finding=_excused(each.finding, reason))
        kept.append(each)
    if truth.doubt:
        faults = [
            JointFault(x.name, "inconclusive", _excused(x.finding, unconverged)) for x in faults
        ]
    return kept, list(faults)


def _excused(finding: Finding, reason: str) -> Finding:
    return finding._replace(message=finding.message and f"{finding.message}; but {reason}")
