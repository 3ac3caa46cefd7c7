"""A measure whose axes are integrated by importance sampling, and not by quadrature."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from tableball import limits
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.contract import RandomIntegrator, Survey
from tableball.integrate.importance.sobol import REPLICATES
from tableball.integrate.importance.weights import Sample
from tableball.integrate.measure import Measure, Nodes
from tableball.integrate.sampling import Sampling, SamplingAids
from tableball.integrate.target import Target

FIRST_POINTS = 2**11  # on which an average of smooth functions is first tried
ROUGH_POINTS = 2 * REPLICATES
FEWEST_POINTS, DEAR_OPERATIONS = 2**8, 1e4  # or so few, if each point costs more than this
# A probability is held to this share of the tolerance: it is a normal's density at its 5% quantile.
PROBABILITY_PER_SD = 0.1
# With less, fresh proposals often show still larger ratios, and the draws are then refused.
FAIR_ACCEPTANCE = 0.1


@dataclass(frozen=True, eq=False, kw_only=True)
class SampledMeasure(Measure):
    """Its nodes are weighted points, and its errors are standard errors."""

    sampling: Sampling
    aids: SamplingAids

    @cached_property
    def target(self) -> Target:
        """The density over the axes, with the larger budget that a progress bar makes bearable."""
        return replace(super().target, operations=limits.MAX_SAMPLED_OPERATIONS)

    @cached_property
    def survey(self) -> Survey:
        """What the sampler needs to know. It does its own search for modes."""
        return Survey(len(self.axes), sampling=self.sampling, aids=self.aids)

    @property
    def _random(self) -> RandomIntegrator:
        assert isinstance(self.integral, RandomIntegrator)  # the survey admits no other
        return self.integral

    @property
    def sample(self) -> Sample:
        """The weighted points."""
        return self._random.sample

    @property
    def bias(self) -> float:
        """A bound on the error, in sds, that the points share and so cannot show."""
        return self._random.bias

    @property
    def suits_its_draws(self) -> bool:
        """Whether, if only draws are wanted, a fair share of the proposals will be kept."""
        return not self.sampling.draws_only or self._random.acceptance >= FAIR_ACCEPTANCE

    def check_far_mass(self) -> None:
        """Do nothing, since the sampler probes the far ends itself."""

    def next_hints(self) -> tuple[()]:
        """Return no hints, which only panels use."""
        return ()

    @property
    def log_mass_error(self) -> float:
        """The standard error of the log of the total mass."""
        return self.sample.log_mass_error + self.bias

    @cached_property
    def nodes(self) -> Callable[[int], Nodes]:
        """The weighted points, which are the same at every level."""
        at_level = super().nodes
        return lambda level: at_level(1)

    def rough_nodes(self) -> Nodes:
        """Return the first few of the weighted points."""
        return _renormalised(self.nodes(1), slice(ROUGH_POINTS if self.states == 1 else None))

    @property
    def first_points(self) -> int:
        """How many points to try an average on at first."""
        return FEWEST_POINTS if self.cost > DEAR_OPERATIONS else FIRST_POINTS

    def refine[T](
        self, at: Callable[[Nodes], T], gap: Callable[[T, T], float], tolerance: float = 0.0
    ) -> tuple[T, float]:
        """Compute some probabilities on ever more of the points. Return them, and their error.

        The error comes from the gaps between the whole and each replicate.
        """
        every = self.nodes(1)
        size = self.first_points if self.states == 1 else len(every.state)
        while True:
            nodes = _renormalised(every, slice(size))
            result = at(nodes)
            replicates = (_renormalised(nodes, nodes.group == r) for r in range(REPLICATES))
            gaps = np.array([gap(at(replicate), result) for replicate in replicates])
            error = float(np.sqrt((gaps**2).mean() / (REPLICATES - 1)))
            allowed = max(PROBABILITY_PER_SD * self.sampling.tolerance, tolerance)
            if error <= allowed or size >= len(every.state):
                return result, error
            size *= 4

    def weighted_points(self, order: Array, rng: np.random.Generator) -> tuple[Array, Array, Array]:
        """Return some of the points, a state drawn given each, and their log ratios."""
        sample = self.sample
        u, state = sample.points[:, order], np.zeros(len(order), np.intp)
        if self.states > 1:
            state = self.draw_states(u, rng)
        return u, state, sample.log_ratios[order] - sample.log_mass


def _renormalised(nodes: Nodes, which: Array | slice) -> Nodes:
    some = nodes.only(which)
    return some._replace(log_weights=some.log_weights - logsumexp(some.log_weights))
