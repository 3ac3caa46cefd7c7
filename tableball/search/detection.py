"""Turn sorties into exposure: a target with exposure h is missed with probability exp(-h)."""

from functools import cache
from typing import Any

import numpy as np
from numpy.polynomial import Chebyshev, Polynomial
from scipy.optimize import brentq
from scipy.special import erf

from tableball.expr.kernels import Array
from tableball.search.layers import REACH, Blur
from tableball.search.plan import Sortie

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
    """Return the exposure everywhere within a sortie's area."""
    pod = LAWS[sortie.law](sortie.coverage) if sortie.pod is None else sortie.pod
    return CERTAIN if pod == 1 else -np.log1p(-pod)


def sight(width: float) -> float:
    """Return the distance beyond which a track exposes nothing."""
    return REACH * width / SDS_PER_WIDTH


def track_exposure(start: Array, end: Array, width: float) -> Blur:
    """Return the exposure from some legs, such that one straight pass sweeps exactly `width`."""
    band = Blur.along(start, end, width / SDS_PER_WIDTH)
    return Blur(
        band.points, band.weights * _peak(1) / (band.sigma * np.sqrt(2 * np.pi)), band.sigma
    )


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
