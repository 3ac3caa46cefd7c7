"""What a joint density can say about draws, and the densities of SciPy's multivariates."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import linalg

type Arrays = dict[str, NDArray]
"""The draws of some variables, with the chains end to end along the first axis."""

# Log densities are rounded to this, so that rounding error cannot split a value that many draws
# share. It is a power of two, so that no round decimal lies on an edge.
LOG_RESOLUTION = 2.0**-10
# Samplers underflow at different distances from a bound, so none closer than this is told apart.
NEAR_ZERO = 1e-12


class Statistics(NamedTuple):
    """Functions of several scalars, each with a row of values at the draws and at exact draws."""

    names: Sequence[str]
    variables: Sequence[frozenset[str]]  # that each depends on
    sampled: NDArray
    exact: NDArray


class JointDensity:
    """A joint density, as far as it concerns the variables that are checked."""

    def gaps(self) -> list[str]:
        """Say which faults it cannot show."""
        return []

    def impossible(self, draws: Arrays) -> NDArray:
        """Say which draws have probability zero."""
        return np.zeros(len(next(iter(draws.values()))), bool)

    def stray(self, draws: Arrays, centres: Arrays) -> tuple[int, float]:
        """Return the draw that is furthest out, and a bound on the log chance of one so far."""
        return 0, 0.0

    def statistics(self, draws: Arrays, exact: Arrays) -> Iterator[Statistics]:
        """Yield families of log densities, the most general first."""
        raise NotImplementedError


def rounded(values: NDArray, resolution: float) -> NDArray:
    """Round to the nearest multiple of `resolution`."""
    with np.errstate(over="ignore"):
        return np.rint(values / resolution) * resolution


class DirichletDensity(JointDensity):
    """The density of a Dirichlet, up to a constant."""

    def __init__(self, name: str, alpha: NDArray) -> None:
        self._name, self._alpha = name, alpha

    def impossible(self, draws: Arrays) -> NDArray:
        """Say which draws lie off the simplex."""
        return ~np.isclose(draws[self._name].sum(axis=-1), 1)

    def statistics(self, draws: Arrays, exact: Arrays) -> Iterator[Statistics]:
        """Yield the log density."""
        logs = (
            np.log(np.maximum(each[self._name], NEAR_ZERO, dtype=float)) @ (self._alpha - 1)
            for each in (draws, exact)
        )
        yield _one_statistic("log density", self._name, *logs)


class EllipticalDensity(JointDensity):
    """A multivariate normal or t, whose density falls with the Mahalanobis distance."""

    def __init__(self, name: str, centre: NDArray, shape: NDArray) -> None:
        self._name, self._centre, self._shape = name, centre, shape

    def statistics(self, draws: Arrays, exact: Arrays) -> Iterator[Statistics]:
        """Yield the squared distance, within the span of the distribution if it is singular."""
        scale = np.sqrt(np.diag(self._shape))
        precision = linalg.pinvh(self._shape / np.outer(scale, scale), rtol=NEAR_ZERO)
        offsets = ((each[self._name] - self._centre) / scale for each in (draws, exact))
        squares = (np.vecdot(each @ precision, each) for each in offsets)
        yield _one_statistic("squared Mahalanobis distance", self._name, *squares)


def _one_statistic(label: str, name: str, *values: NDArray) -> Statistics:
    sampled, exact = (rounded(each[None], LOG_RESOLUTION) for each in values)
    return Statistics([f"{label} of {name}"], [frozenset([name])], sampled, exact)
