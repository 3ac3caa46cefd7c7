"""Turn sorties into exposure: a target with exposure h is missed with probability exp(-h)."""

from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.optimize import brentq
from scipy.special import erf

from tableball.expr.kernels import Array
from tableball.search.abreast import Abreast, offsets
from tableball.search.layers import REACH, Blur, Layer, spread
from tableball.search.legs import Legs
from tableball.search.plan import Effort, Sortie
from tableball.search.swath import Swath

CERTAIN = 1e9  # the exposure that stands for a POD of 1
# A pass exposes the ground in a Gaussian band whose sd is half the sweep width. So no sensor,
# however keen, sweeps more than REACH times that width.
SDS_PER_WIDTH = 2

LAWS = {
    "exponential": lambda coverage: -np.expm1(-coverage),
    "inverse cube": lambda coverage: erf(coverage * np.sqrt(np.pi) / 2),
    "definite range": lambda coverage: min(coverage, 1),
}


def area_exposure(sortie: Sortie) -> float:
    """Return the exposure everywhere within a sortie's area, or on one pass of its swath."""
    pod = LAWS[sortie.law](sortie.coverage) if sortie.pod is None else sortie.pod
    return CERTAIN if pod == 1 else -np.log1p(-pod)


def sight(sortie: Sortie) -> float:
    """Return the distance beyond which a sortie's track has no bearing on a place."""
    if sortie.sweep_width_m is None:
        return sortie.swath_m or 0
    line = (sortie.searchers - 1) * (sortie.spacing_m or sortie.sweep_width_m)
    return REACH * sortie.sweep_width_m / SDS_PER_WIDTH + line


def exposure_along(legs: Legs, sortie: Sortie) -> Layer:
    """Return the exposure from some legs of a sortie."""
    if sortie.swath_m:
        return Swath.along(legs, sortie.swath_m, area_exposure(sortie), sortie.wander_m)
    assert sortie.sweep_width_m
    return track_exposure(legs, sortie.sweep_width_m, sortie.searchers, sortie.spacing_m)


def track_exposure(
    legs: Legs, width: float, searchers: int = 1, spacing: float | None = None
) -> Layer:
    """Return the exposure from searchers abreast, each of whom alone would sweep just `width`."""
    sigma, steps = width / SDS_PER_WIDTH, legs.end - legs.start
    leg, fraction = spread(np.hypot(*steps.T) + 1e-9, sigma)  # a leg with no length gets a point
    weights = legs.metres[leg] / np.bincount(leg)[leg] * _peak(1) / (sigma * np.sqrt(2 * np.pi))
    band = Blur(legs.start[leg] + fraction[:, None] * steps[leg], weights, sigma)
    if searchers == 1:
        return band
    return Abreast.beside(band, legs, leg, fraction, offsets(searchers, spacing or width))


def team_width(effort: Effort) -> float:
    """Return the effective sweep width of one straight pass by the whole of the next team."""
    if effort.sweep_width_m is None:
        assert effort.swath_m
        assert effort.pod
        return effort.swath_m * effort.pod
    width = effort.sweep_width_m
    if effort.searchers == 1:
        return width
    # In sds. Searchers who are out of each other's reach might as well be no farther apart.
    apart = min((effort.spacing_m or width) / width * SDS_PER_WIDTH, 2 * REACH)
    step, line = 0.1, offsets(effort.searchers, apart)
    nodes = np.round(line / step).astype(int)[:, None] + np.arange(-REACH * 10, REACH * 10 + 1)
    bands = _peak(1) * np.exp(-((nodes * step - line[:, None]) ** 2) / 2)
    exposure = np.bincount((nodes - nodes.min()).ravel(), bands.ravel())
    return float(-np.expm1(-exposure).sum() * step * width / SDS_PER_WIDTH)


def gain(factor: Any, math: Any = np) -> Any:
    """Return what multiplies a track's exposure when the sweep width is multiplied by `factor`.

    It is more than `factor`, because exposure is wasted where detection is already likely.
    `math` is NumPy or PyTensor, whichever `factor` belongs to.
    """
    factor = math.minimum(factor, REACH)
    x, log_excess = 2 * factor / REACH - 1, 0.0
    for coefficient in _log_excess()[::-1]:
        log_excess = log_excess * x + coefficient
    return factor * math.exp(log_excess)


@cache
def _peak(factor: float) -> float:
    """Return the exposure on the track at which a straight pass sweeps `factor` widths."""
    z, step = np.linspace(-12, 12, 1201, retstep=True)

    def surplus(log_peak: float) -> float:
        return -np.expm1(-np.exp(log_peak - z**2 / 2)).sum() * step - factor * SDS_PER_WIDTH

    return np.exp(brentq(surplus, -20, 40))


@cache
def _log_excess() -> Array:
    """Return a polynomial for log(gain / factor), which both NumPy and the solver can evaluate."""

    def exact(x: Array) -> Array:
        return np.log([_peak(f) / (_peak(1) * f) for f in (x + 1) * REACH / 2])

    return Chebyshev.interpolate(exact, 40).convert(kind=Polynomial).coef
