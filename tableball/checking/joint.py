"""Run the tests of a joint distribution, from the plainest fault to the subtlest."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from itertools import batched

import numpy as np
import xarray as xr
from scipy import special

from tableball.checking.components import principal_components
from tableball.checking.densities import Arrays
from tableball.checking.dependence import BLOCK, find_dependence_faults
from tableball.checking.elements import QUARTILES
from tableball.checking.events import JointFault
from tableball.checking.findings import Finding
from tableball.checking.references import Joint
from tableball.checking.scalars import Judgement
from tableball.checking.statistics import find_statistic_faults
from tableball.checking.tolerance import realigned

# These share the false-alarm rate equally: pairs, factors, terms, triples, components and strays.
KINDS_OF_TEST = 6


def find_joint_faults(
    joint: Joint,
    judgements: Sequence[Judgement],
    draws: Mapping[str, xr.DataArray],
    exact_draws: Callable[[], Arrays],
    false_alarm_rate: float,
    tolerance: float = 0.0,
) -> list[JointFault]:
    """Return the faults of the first kind that fails, since later kinds would only echo them."""
    if not judgements:
        return []
    chains, length = judgements[0].element.draws.shape
    values = {
        name: draws[name].values.reshape(chains * length, *draws[name].shape[2:])
        for name in joint.names
    }
    found: list[JointFault] = []
    if not any(len(each.element.impossible) for each in judgements):
        found += _impossible_combinations(joint, values, length)

    @cache
    def exact() -> Arrays:
        return {name: _stored_like(values[name], each) for name, each in exact_draws().items()}

    rate = false_alarm_rate / KINDS_OF_TEST
    if tolerance:
        judgements = [replace(x, element=realigned(x.element, tolerance)) for x in judgements]
    if len(judgements) > 1:
        found += find_dependence_faults(judgements, exact(), 2, rate)
    verdicts = {each.verdict for each in judgements}
    for faults in _subtler_tests(joint, judgements, values, exact, rate, tolerance):
        if "fail" in verdicts | {fault.verdict for fault in found}:
            break
        found += faults

    failures = [fault for fault in found if fault.verdict == "fail"]
    # A suspicion adds nothing to a failure, or to scalars that are known to be too slow.
    shown = failures if failures or verdicts != {"pass"} else found
    clearest = {fault.name: fault for fault in sorted(shown, key=lambda f: abs(f.finding.gap))}
    return list(clearest.values())[::-1]


def gaps_in_coverage(joint: Joint, scalars: int, tolerance: float = 0.0) -> list[str]:
    """Say which joint faults the tests do not look for."""
    gaps = joint.density.gaps()
    if tolerance and scalars > 1:
        gaps = [*gaps, "dependence beyond pairs and triples, because there is a tolerance"]
    for order, groups in ((2, "pairs and linear constraints"), (3, "triples")):
        if scalars > BLOCK[order]:
            gaps.append(
                f"{groups} that span blocks of {BLOCK[order]} consecutive scalars, "
                "except through the log density"
            )
    return gaps


def _subtler_tests(
    joint: Joint,
    judgements: Sequence[Judgement],
    values: Arrays,
    exact: Callable[[], Arrays],
    rate: float,
    tolerance: float,
) -> Iterator[Iterable[JointFault]]:
    """Yield each kind of test, which runs only when its faults are asked for."""
    if tolerance:  # small errors in many scalars add up, without limit, in the other tests
        if len(judgements) > 1:
            yield find_dependence_faults(judgements, exact(), 3, rate)
        return
    if len(judgements) > 1:
        for statistics in joint.density.statistics(values, exact()):
            yield find_statistic_faults(statistics, judgements, rate)
        yield find_dependence_faults(judgements, exact(), 3, rate)
    for block in batched(judgements, BLOCK[2]):
        if len(block) > 1:
            components = principal_components([each.element for each in block], exact())
            yield find_statistic_faults(components, block, rate * len(block) / len(judgements))
    yield _stray_draws(joint, judgements, values, rate)


def _stored_like(draws: np.ndarray, exact: np.ndarray) -> np.ndarray:
    """Round exact draws as the sampler's were, so that rounding is no fault."""
    with np.errstate(over="ignore"):
        return exact.astype(draws.dtype, copy=False) if draws.dtype.kind == "f" else exact


def _name_of(joint: Joint) -> str:
    return f"{' & '.join(joint.names) if len(joint.names) <= 3 else 'all variables'} (joint)"


def _impossible_combinations(joint: Joint, values: Arrays, length: int) -> Iterator[JointFault]:
    impossible = joint.density.impossible(values)
    if impossible.any():
        chain, draw = divmod(int(impossible.argmax()), length)
        message = (
            f"{impossible.sum():,} of {impossible.size:,} draws combine values that together "
            f"have probability zero, such as draw {draw} of chain {chain}"
        )
        finding = Finding("P(impossible)", 0.0, impossible.mean(), np.inf, message)
        yield JointFault(_name_of(joint), "fail", finding)


def _stray_draws(
    joint: Joint, judgements: Sequence[Judgement], values: Arrays, false_alarm_rate: float
) -> Iterator[JointFault]:
    """Look for a draw of far too low a density, by a union bound over the draws."""
    medians = {name: np.empty(each.shape[1:]) for name, each in values.items()}
    for element in (each.element for each in judgements):
        medians[element.variable].flat[element.position] = element.quantiles[QUARTILES[1]]
    size, length = judgements[0].mixing.size, judgements[0].element.draws.shape[1]
    worst, log_chance = joint.density.stray(values, medians)
    if log_chance + np.log(size) < np.log(false_alarm_rate):
        chain, draw = divmod(worst, length)
        message = f"draw {draw} of chain {chain} lies where the density is far too low for chance"
        gap = -float(special.ndtri_exp(log_chance + np.log(size / 2)))
        finding = Finding("P(so far out)", np.exp(log_chance), 1 / size, gap, message)
        yield JointFault(_name_of(joint), "fail", finding)
