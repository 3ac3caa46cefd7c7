"""The Metropolis–Hastings kernels with which subset simulation explores a posterior.

Every proposal is accepted or rejected by the joint density, so the chains are valid however each
variable was solved. If they mix badly, few ancestors reach the event, and the estimate says that it
had too few hits.

References
----------
Cotter, Roberts, Stuart and White (2013), "MCMC methods for functions: modifying old algorithms to
make them faster".

ter Braak (2006), "A Markov chain Monte Carlo version of the genetic algorithm Differential
Evolution".
"""

import numpy as np

from tableball.expr.kernels import Array
from tableball.montecarlo.subset_simulation import Kernel, Population
from tableball.posterior.scoring import ScoredPosterior

# Fresh draws are made for this many populations at a time, since a call has a large fixed cost.
POPULATIONS_DRAWN_AT_ONCE = 8
LARGEST_LOG_SCALE_SD = 3  # at the largest step size, a typical rescaling is by e³, or 20 times


class MetropolisKernels:
    """Four kernels, which suit different shapes of posterior and of event.

    Parameters
    ----------
    posterior : ScoredPosterior
    first : ndarray
        The positions of the first level's draws. Their median is the centre of some proposals.
    rng : numpy.random.Generator
    """

    def __init__(self, posterior: ScoredPosterior, first: Array, rng: np.random.Generator) -> None:
        self._posterior, self._rng = posterior, rng
        self._centre = np.median(first, axis=0)
        self._batch_size = POPULATIONS_DRAWN_AT_ONCE * len(first)
        self._unused_draws = first[:0]

    def in_turn(self) -> list[Kernel]:
        """Return the kernels, in the order in which they are used."""
        return [self.rotation, self.differential_evolution, self.subspace_evolution, self.rescaling]

    def rotation(self, current: Population, step: float) -> Population:
        """Pair each draw with a fresh independent one, and rotate the pair about the centre.

        For a normal posterior this is the preconditioned Crank–Nicolson proposal, which leaves it
        unchanged in any number of dimensions. For any other, the pair's joint density corrects it.
        """
        count = len(current.scores)
        fresh = self._fresh_draws(count)
        x, y = current.positions - self._centre, fresh - self._centre
        sin, cos = step * self._rng.choice([-1, 1], (count, 1)), np.sqrt(1 - step**2)
        proposed, partner = self._centre + cos * x + sin * y, self._centre + cos * y - sin * x
        with np.errstate(invalid="ignore"):
            log_ratio = self._posterior.log_density(partner) - self._posterior.log_density(fresh)
        return self._accept_or_reject(current, proposed, log_ratio)

    def differential_evolution(
        self, current: Population, step: float, moving: Array | bool = True
    ) -> Population:
        """Add the difference of two other draws, which has the level's own shape and scale."""
        positions = current.positions
        difference = self._rng.permutation(positions) - self._rng.permutation(positions)
        length = step * self._rng.lognormal(size=(len(positions), 1))
        return self._accept_or_reject(current, positions + length * np.where(moving, difference, 0))

    def subspace_evolution(self, current: Population, step: float) -> Population:
        """Do the same in a few coordinates, which suits counts and events in few variables."""
        return self.differential_evolution(current, step, self._a_few_of(current.positions))

    def rescaling(self, current: Population, step: float) -> Population:
        """Scale a few coordinates, or all, about the centre. That keeps up with a long tail."""
        positions, count = current.positions, len(current.positions)
        a_few = self._a_few_of(positions)
        moves_all = self._rng.random((count, 1)) < 1 / 2
        moving = a_few | moves_all
        sd = LARGEST_LOG_SCALE_SD * step / np.sqrt(moving.sum(axis=1, keepdims=True))
        log_scales = np.where(moving, sd * self._rng.standard_normal((count, 1)), 0)
        proposed = self._centre + np.exp(log_scales) * (positions - self._centre)
        return self._accept_or_reject(current, proposed, log_scales.sum(axis=1))

    def _accept_or_reject(
        self, current: Population, positions: Array, log_correction: Array | float = 0.0
    ) -> Population:
        """Apply the Metropolis–Hastings rule, with this correction to the ratio of densities."""
        proposed = self._posterior.population(positions)
        [new_log_density], [old_log_density] = proposed.attached, current.attached
        with np.errstate(invalid="ignore"):
            log_ratio = new_log_density - old_log_density + log_correction
        log_uniform = -self._rng.exponential(size=len(positions))
        accepted = np.isfinite(log_ratio) & (log_ratio > log_uniform)
        return proposed._replace(scores=np.where(accepted, proposed.scores, -np.inf))

    def _fresh_draws(self, count: int) -> Array:
        if len(self._unused_draws) < count:
            self._unused_draws = self._posterior.draw(self._batch_size, self._rng)
        taken, self._unused_draws = np.split(self._unused_draws, [count])
        return taken

    def _a_few_of(self, positions: Array) -> Array:
        """Choose one coordinate of each row at random, and on average about one more."""
        lots = self._rng.random(positions.shape)
        return lots <= lots.min(axis=1, keepdims=True) + 1 / lots.shape[1]
