"""The distribution of a proposal's scores: nearly standard normal, but safer.

It is a mixture of three parts. The *core* is normal. The *shoulder* is a wider normal, moved to the
side on which the target is skewed. The *defensive* part is a Student's t, which keeps the ratios
bounded (Hesterberg 1995, "Weighted average importance sampling and defensive mixture
distributions").
"""

from typing import NamedTuple

import numpy as np
from scipy import special

from tableball.expr.kernels import Array, logsumexp

# These are sixteenths, so that every replicate of the points has exactly its share of each.
DEFENSIVE_SHARE, SHOULDER_SHARE, CORE_SHARE = 1 / 16, 4 / 16, 11 / 16
DEFENSIVE_FREEDOM = 3.0  # the heaviest t that has a variance


def log_normal(scores: Array) -> Array:
    """Return the log density of a standard normal, at each column."""
    return -(np.einsum("ij,ij->j", scores, scores) + len(scores) * np.log(2 * np.pi)) / 2


def _log_defensive(scores: Array) -> Array:
    freedom, dimensions = DEFENSIVE_FREEDOM, len(scores)
    shape, squares = (freedom + dimensions) / 2, np.einsum("ij,ij->j", scores, scores)
    constant = special.gammaln(shape) - special.gammaln(freedom / 2)
    return constant - dimensions / 2 * np.log(freedom * np.pi) - shape * np.log1p(squares / freedom)


class Scores(NamedTuple):
    """The mixture. With the defaults, the shoulder is just more of the core."""

    shift: Array | float = 0.0  # of the shoulder from the core, as a column
    widening: float = 0.0  # of the shoulder, as a share of the core's width

    @property
    def _normals(self) -> list[tuple[float, Array | float, float]]:
        """The share, the centre and the width of each. They keep the mean at zero."""
        share = SHOULDER_SHARE / (SHOULDER_SHARE + CORE_SHARE)
        core_width = 1 / (1 + share * self.widening / 2)  # a little wider in all than 1
        return [
            (SHOULDER_SHARE, (1 - share) * self.shift, core_width * (1 + self.widening)),
            (CORE_SHARE, -share * self.shift, core_width),
        ]

    def at(self, normals: Array, uniforms: Array) -> Array:
        """Turn standard normal columns into scores, each by the part that its uniform picks."""
        (_, shoulder_centre, shoulder_width), (_, core_centre, core_width) = self._normals
        scores = core_centre + core_width * normals
        shoulder = uniforms > 1 - SHOULDER_SHARE
        scores[:, shoulder] = shoulder_centre + shoulder_width * normals[:, shoulder]
        defensive, half = uniforms < DEFENSIVE_SHARE, DEFENSIVE_FREEDOM / 2
        gammas = special.gammaincinv(half, uniforms[defensive] / DEFENSIVE_SHARE)
        scores[:, defensive] = normals[:, defensive] * np.sqrt(half / gammas)
        return scores

    def log_density(self, scores: Array) -> Array:
        """Return the log density at each column."""
        parts = [np.log(DEFENSIVE_SHARE) + _log_defensive(scores)]
        for share, centre, width in self._normals:
            log_factor = np.log(share) - len(scores) * np.log(width)
            parts.append(log_factor + log_normal((scores - centre) / width))
        return logsumexp(np.array(parts), axis=0)
