"""The space in which the proposal lives: the scales, followed by a latent field's normal scores.

Given the scales, the field is written as its approximate mean plus a square root of its approximate
covariance times the scores. That removes the funnel, however the model was written. With no field,
every axis counts as a scale, and the space is the target's own.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from tableball.expr.kernels import Array
from tableball.integrate.sampling import LatentField
from tableball.integrate.target import Target


@dataclass(frozen=True)
class Space:
    """A target, seen through an approximation to its latent field."""

    target: Target
    field: LatentField | None

    @property
    def is_scale(self) -> Array:
        """Which of the target's axes are scales."""
        return np.ones(len(self.target.axes), bool) if self.field is None else ~self.field.axes

    @property
    def scales(self) -> int:
        """How many axes are scales."""
        return int(self.is_scale.sum())

    @property
    def cost(self) -> float:
        """The operations for one point."""
        return self.target.cost + (0 if self.field is None else self.field.cost)

    def evaluate(self, points: Array) -> tuple[Array, Array]:
        """Return the target's coordinates at some points, and the log density in this space."""
        if self.field is None:
            return points, self.target(points)
        scales, scores = points[: self.scales], points[self.scales :]
        u = np.empty(points.shape)
        u[self.is_scale] = scales
        u[self.field.axes], log_jacobian = self.field.at(scales, scores)
        return u, self.target(u) + log_jacobian

    def log_density(self, points: Array) -> Array:
        """Return the log density in this space alone."""
        return self.evaluate(points)[1]

    def of_scales(self) -> Target:
        """Return the density of the scales with the scores at zero: a Laplace approximation."""
        if self.field is None:
            return self.target
        padding = (0, len(self.target.axes) - self.scales), (0, 0)
        axes = [axis for axis, kept in zip(self.target.axes, self.is_scale, strict=True) if kept]
        features = self.target.features
        if features is not None:  # none of them moves with the field
            priors = [
                prior
                for prior, kept in zip(features.log_priors, self.is_scale, strict=True)
                if kept
            ]
            features = replace(
                features, values=partial(self._at_scales, features.values), log_priors=priors
            )
        return Target(lambda u: self.log_density(np.pad(u, padding)), axes, self.cost, features)

    def _at_scales[T](self, function: Callable[[Array], T], scales: Array) -> T:
        u = np.zeros((len(self.target.axes), scales.shape[1]))
        u[self.is_scale] = scales
        return function(u)

    def fitted_at(self, scales: Array) -> "Space":
        """Return the space with the field's approximation fitted at one point of the scales."""
        return self if self.field is None else replace(self, field=self.field.fitted(scales))
