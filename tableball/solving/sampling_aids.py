"""Tell importance sampling what the form of a part says about its density."""

from dataclasses import dataclass, replace
from functools import partial
from math import inf

import numpy as np

from tableball.blocks.gaussian.laplace import Approximation, FieldTerms, approximate
from tableball.expr import algebra as a
from tableball.expr import threads
from tableball.expr.abruptness import has_kinks
from tableball.expr.curvature import is_log_concave
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import PointDict
from tableball.factors import priors_of
from tableball.integrate.sampling import SamplingAids
from tableball.planning.part_plan import PartPlan
from tableball.planning.parts import variables_of
from tableball.planning.prior_draws import ancestors_of, stratified_draws
from tableball.solving.coordinates import Coordinates
from tableball.solving.search_aids import seeds_of

SCALES_TRIED = 3  # the bounded variables first, since a scale nearly always is


def sampling_aids_of(plan: PartPlan, coordinates: Coordinates) -> SamplingAids:
    """Return the aids for a part that is to be sampled."""
    priors = priors_of(plan.factors)
    improper = np.array([axis.improper for axis in coordinates.axes])

    def prior_draws(count: int, rng: np.random.Generator) -> Array:
        ancestors = ancestors_of(plan.roles.integrated, priors)
        with np.errstate(all="ignore"):
            u = coordinates.inverse(
                stratified_draws(ancestors, priors, plan.roles.states, count, rng)
            )
        return np.where(improper[:, None], rng.standard_cauchy(u.shape), u)

    def values(u: Array) -> Array:
        with np.errstate(all="ignore"):
            point, _ = coordinates(u)
        return np.vstack([flatten(point[variable], 1) for variable in plan.roles.integrated])

    field = None if plan.roles.field is None else _Field(plan.roles.field, coordinates)
    one_mode = plan.is_log_concave or (field is not None and bool(field.axes.all()))
    is_kinked = has_kinks(factor.log_density for factor in plan.factors)
    has_profile = plan.plate is not None or not (one_mode or field or is_kinked)
    only_scale = _only_scale(plan, coordinates) if has_profile else None
    assert plan.roles.sampling is not None
    seeds = partial(seeds_of, plan, coordinates) if plan.roles.sampling.for_quadrature else None
    return SamplingAids(one_mode, is_kinked, prior_draws, values, field, only_scale, seeds)


def _only_scale(plan: PartPlan, coordinates: Coordinates) -> int | None:
    """Return the axis of a variable given which the density is log-concave in all the others."""
    variables = variables_of(plan.factors)
    if plan.roles.states or any(variable.simplex for variable in variables):
        return None
    log_density = a.plus(*(a.total(factor.log_density) for factor in plan.factors))
    scalars = (variable for variable in plan.roles.integrated if variable.size == 1)
    # With no plate, random starts are affordable. They search further than a profile does, except
    # along a positive variable, whose coordinate is its log.
    if plan.plate is None:
        scalars = (variable for variable in scalars if variable.range[:2] == (0, inf))
    for scale in sorted(scalars, key=lambda variable: variable.unbounded)[:SCALES_TRIED]:
        if is_log_concave(log_density, variables - {scale}):
            return coordinates.own_axis(scale, 0)
    return None


@dataclass(frozen=True)
class _Field:
    """A latent field's approximation, in the coordinates of its part."""

    terms: FieldTerms
    coordinates: Coordinates
    approximation: Approximation | None = None

    @property
    def axes(self) -> Array:
        mask = np.zeros(len(self.coordinates.axes), bool)
        for variable in self.terms.variables:
            mask[self.coordinates.axes_of(variable)] = True
        return mask

    @property
    def cost(self) -> float:
        assert self.approximation is not None
        return self.approximation.block.cost

    def _point(self, scales: Array) -> PointDict:
        u = np.zeros((len(self.coordinates.axes), scales.shape[1]))
        u[~self.axes] = scales
        point, _ = self.coordinates(u)
        return {
            key: x for key, x in point.items() if key.variables.isdisjoint(self.terms.variables)
        }

    def fitted(self, scales: Array) -> "_Field":
        found = approximate(self.terms, self._point(scales[:, None]), self.approximation)
        return replace(self, approximation=found)

    def at(self, scales: Array, scores: Array) -> tuple[Array, Array]:
        assert self.approximation is not None
        block = self.approximation.block

        def stacked(scales: Array, scores: Array) -> Array:
            point, log_jacobian = block.from_scores(self._point(scales), scores)
            rows = [flatten(point[variable], 1) for variable in self.terms.variables]
            return np.vstack([*rows, np.broadcast_to(log_jacobian, scores.shape[1:])])

        with np.errstate(all="ignore"):
            found = threads.in_pieces(stacked, block.width, scales, scores)
        return found[:-1], found[-1]
