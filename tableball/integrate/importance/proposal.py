"""The proposal distribution: centre + L·warp(scores).

L is lower triangular, so each coordinate is a regression on the earlier ones plus a residual. The
warp gives each residual its own two tails, since the log of a scale that may be zero has a long one
and a short one.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import linalg, special

from tableball.expr.kernels import Array
from tableball.integrate.importance.scores import Scores


def warp(scores: Array, left: Array, right: Array) -> tuple[Array, Array]:
    """Return the scores with each tail raised to its own power, and the log of the slope.

    This is a two-sided Yeo-Johnson map. It has slope 1 at zero, and a power of 1 changes nothing.
    """
    power = np.where(scores < 0, left, right)
    log_base = np.log(1 + np.abs(scores) / power)  # quicker than log1p, and as good beside an sd
    return np.copysign(np.exp(power * log_base) - 1, scores), (power - 1) * log_base


def unwarp(residuals: Array, left: Array, right: Array) -> Array:
    """Return the scores that `warp` takes to these residuals."""
    power = np.where(residuals < 0, left, right)
    return np.copysign(power * (np.exp(np.log(1 + np.abs(residuals)) / power) - 1), residuals)


@dataclass(frozen=True, eq=False)
class Proposal:
    """A distribution that can be drawn from, and whose density is known.

    Attributes
    ----------
    centre, root : ndarray
        The centre, and the lower triangular L.
    scales : int
        How many of the axes are scales. Any later ones belong to a latent field.
    left, right : ndarray
        The powers of each residual's tails, as columns.
    mixtures : tuple of Scores
        The distributions of the scales' scores, and of the field's.
    """

    centre: Array
    root: Array
    scales: int
    left: Array
    right: Array
    mixtures: tuple[Scores, ...] = (Scores(), Scores())

    @classmethod
    def normal(cls, centre: Array, root: Array, scales: int) -> "Proposal":
        """Return a normal, with its defensive share."""
        return cls(centre, root, scales, np.ones((len(centre), 1)), np.ones((len(centre), 1)))

    def of_scales(self) -> "Proposal":
        """Return the marginal distribution of the scales."""
        own = slice(self.scales)
        centre, root = self.centre[own], self.root[own, own]
        return Proposal(centre, root, self.scales, self.left[own], self.right[own], self.mixtures)

    @property
    def _warped(self) -> Array:
        return np.flatnonzero((self.left != 1) | (self.right != 1))

    @property
    def uniforms_needed(self) -> int:
        """For one point: one for each axis, and one to pick a part of each group's mixture."""
        return len(self.centre) + 2

    def groups(self) -> Iterator[tuple[int, slice]]:
        """Yield the scales' axes and the field's, numbered. In one group, many would mask a few."""
        for number, (start, stop) in enumerate([(0, self.scales), (self.scales, len(self.centre))]):
            if stop > start:
                yield number, slice(start, stop)

    def at(self, uniforms: Array) -> tuple[Array, Array]:
        """Return the point for each column of uniforms, and the log density there."""
        return self._from_normals(special.ndtri(uniforms[2:]), uniforms[:2])

    def draw(self, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return independent points, and the log density at each."""
        picks = rng.uniform(np.finfo(float).tiny, 1, (2, count))  # at 0, a t score is infinite
        return self._from_normals(rng.standard_normal((len(self.centre), count)), picks)

    def _from_normals(self, scores: Array, picks: Array) -> tuple[Array, Array]:
        log_density = np.full(scores.shape[1], -np.log(np.diag(self.root)).sum())
        for number, axes in self.groups():
            scores[axes] = self.mixtures[number].at(scores[axes], picks[number])
            log_density += self.mixtures[number].log_density(scores[axes])
        some = self._warped
        scores[some], log_slopes = warp(scores[some], self.left[some], self.right[some])
        log_density -= log_slopes.sum(axis=0)
        return self.centre[:, None] + self.root @ scores, log_density

    def log_density(self, points: Array) -> Array:
        """Return the log density at any points."""
        scores, log_jacobian = self.scores(points)
        parts = (self.mixtures[number].log_density(scores[axes]) for number, axes in self.groups())
        return log_jacobian + sum(parts)

    def residuals(self, points: Array) -> Array:
        """Return the whitened points."""
        gaps = points - self.centre[:, None]
        return linalg.solve_triangular(self.root, gaps, lower=True, check_finite=False)

    def scores(self, points: Array) -> tuple[Array, Array]:
        """Return the scores of some points, and the log of the Jacobian of the map to them."""
        scores, some = self.residuals(points), self._warped
        scores[some] = unwarp(scores[some], self.left[some], self.right[some])
        log_slopes = warp(scores[some], self.left[some], self.right[some])[1].sum(axis=0)
        return scores, -np.log(np.diag(self.root)).sum() - log_slopes
