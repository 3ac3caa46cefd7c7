"""Integrate a smooth density by the trapezoid rule, on a whitened, sinh-stretched lattice.

On a smooth density that dies away, the rule's error falls exponentially as the step shrinks
(Trefethen and Weideman 2014, "The exponentially convergent trapezoidal rule"). The steps are:

1. Give each mode coordinates in which it is roughly standard normal (`frames`).
2. Find the nodes round each mode at which the density matters (`patches`).
3. Divide the step by √2 and repeat, until two lattices agree on the mass and the moments. The ratio
   is irrational so that they do not share their nodes, or their errors.
4. Refuse where agreement is not proof enough (`checks`).

Draws are made by rejection, under bounds that the nodes give (`rejection`).
"""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array, logsumexp
from tableball.integrate.contract import Integrator, Rule, Survey
from tableball.integrate.lattice import checks
from tableball.integrate.lattice.frames import Frame, log_density_in_frame
from tableball.integrate.lattice.keys import indices_of
from tableball.integrate.lattice.patches import Patch, flood_fill, starting_keys
from tableball.integrate.lattice.rejection import Envelope, draw_by_rejection, envelope_of
from tableball.integrate.safeguards.modes import ModeSearch
from tableball.integrate.target import NoMass, Target, is_possible, unknown_as_zero

POINTS_FOR_A_MODE = {2: 2_000, 3: 20_000, 4: 200_000}  # typically, by dimensions
RUGGED_MODES = 50  # about as many as a weak cycle has
# In nats, by dimensions. Each is some 10 to 12 past the log of the tolerance, for moments' sake.
FILL_DEPTHS = {2: 26.0, 3: 19.0, 4: 19.0}
LEAST_GROWTH = 0.7  # of the growth in nodes that a finer step implies, as the rim grows more slowly
RIM_NATS = 5.0  # below the depth of the fill, past which a node's value says nothing of a slope

type Lattice = list[Patch]
"""A patch for each mode, all with the same step."""


class LatticeIntegral(Integrator):
    """An integral in two to four dimensions."""

    dimensions = range(2, 5)
    evenly_spaced = True

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points round one mode, or round many."""
        rugged = survey.is_broken or (survey.modes is not None and survey.modes.is_rugged)
        return POINTS_FOR_A_MODE[survey.dimensions] * (RUGGED_MODES if rugged else 1)

    def __init__(self, target: Target, survey: Survey) -> None:
        assert survey.modes is not None
        self._target, self._dimensions = target, len(target.axes)
        self.depth = FILL_DEPTHS[self._dimensions]
        self._frames = _frames_of(survey.modes)
        work = target.afresh()
        coarsest = self._finer(work, None)
        for patch in coarsest:
            checks.check_aliasing(target.features, patch)
        with np.errstate(all="ignore"):
            checks.check_partition(coarsest, target.tolerance)
        self._levels = self._converge(work, coarsest)
        checks.check_coverage(self._levels[1], survey.modes.important.place.T)

    def _converge(self, work: Target, coarse: Lattice) -> list[Lattice]:
        """Refine until two lattices agree. Set the mass and the error, and return those two."""
        before, errors = _summary(coarse), []
        while True:
            fine = self._finer(work, coarse)
            after = _summary(fine)
            self.log_mass, self.error = float(after[0]), float(np.abs(after - before).max())
            if self.error < work.tolerance:
                return [coarse, fine]
            errors.append(self.error)
            checks.check_progress(errors, fine, work.tolerance)
            coarse, before = fine, after

    def _finer(self, work: Target, coarser: Lattice | None) -> Lattice:
        """Return the lattice that follows another or, with none, the one whose step is 1."""
        step = 1.0
        if coarser is not None:
            step = coarser[0].step / np.sqrt(2)
            self._check_size(coarser)
        highest = max(frame.height + frame.log_volume for frame in self._frames)
        lattice = []
        with np.errstate(all="ignore"):
            for mode, frame in enumerate(self._frames):
                guide = None if coarser is None else coarser[mode]
                start = starting_keys(self._dimensions, step, guide, highest - self.depth)
                log_density = partial(log_density_in_frame, work, self._frames, mode)
                patch = flood_fill(log_density, frame, step, start, highest, self.depth)
                checks.check_cut_offs(work, patch, highest, self.depth)
                lattice.append(patch._replace(logs=unknown_as_zero(patch.logs)))
        return lattice

    def _check_size(self, coarser: Lattice) -> None:
        """Refuse, before any work, a finer lattice that is sure to have too many nodes."""
        growth = LEAST_GROWTH * 2 ** (self._dimensions / 2)
        needed = int(growth * max(len(patch.keys) for patch in coarser))
        if needed > min(limits.MAX_LATTICE_NODES[self._dimensions], self._target.budget):
            raise NotConverged(f"it is too rough, and would need over {needed:,} nodes")

    def rule(self, level: int) -> Rule:
        """Return the nodes of a lattice. Levels 0 and 1 are the first two that agreed."""
        while len(self._levels) <= level:
            self._levels.append(self._finer(self._target.afresh(), self._levels[-1]))
        nodes, log_masses = _weighted_nodes(self._levels[level])
        fringe = log_masses < log_masses.max() - self.depth
        return Rule.normalised(nodes, log_masses, fringe, _modes(self._levels[level]))

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        lattice = self._levels[1]
        modes, keys = _modes(lattice), np.concatenate([patch.keys for patch in lattice])

        def by_mode(function: Callable[[int, Array], Array], node: Array, offset: Array) -> Array:
            """Call a function of a mode and its coordinates, at offsets from some nodes."""
            z = (indices_of(keys[node], self._dimensions) + offset) * lattice[0].step
            own = modes[node]
            grouped = np.concatenate([function(m, z[:, own == m]) for m in np.unique(own)], axis=-1)
            results = np.empty_like(grouped)
            results[..., np.argsort(own, kind="stable")] = grouped
            return results

        envelope = Envelope.joined([self._envelope(patch) for patch in lattice])
        log_density = partial(log_density_in_frame, self._target, self._frames)
        node, offset = draw_by_rejection(envelope, partial(by_mode, log_density), count, rng)
        return by_mode(lambda mode, z: self._frames[mode].to_free(z), node, offset)

    def _envelope(self, patch: Patch) -> Envelope:
        return envelope_of(patch.logs, patch.neighbours(), patch.logs.max() - self.depth - RIM_NATS)


def _frames_of(search: ModeSearch) -> list[Frame]:
    """Return a frame for each smooth mode that matters, and for the highest point in any case."""
    if not is_possible(search.modes.height[0]):
        raise NoMass
    if not search.exhaustive:
        raise NotConverged("it has more modes than the search can be sure of finding")
    peaks = search.important
    framed = np.union1d([0], np.flatnonzero(peaks.converged))
    return [Frame.at(peaks.place[i], peaks.height[i], peaks.basis[i]) for i in framed]


def _weighted_nodes(lattice: Sequence[Patch]) -> tuple[Array, Array]:
    """Return the nodes of all the patches in free coordinates, and the log of the mass at each."""
    nodes = np.hstack([patch.frame.to_free(patch.z()) for patch in lattice])
    log_volume = lattice[0].dimensions * np.log(lattice[0].step)
    return nodes, np.concatenate([patch.logs for patch in lattice]) + log_volume


def _modes(lattice: Sequence[Patch]) -> Array:
    """Return the number of each node's patch."""
    return np.repeat(np.arange(len(lattice)), [len(patch.keys) for patch in lattice])


def _summary(lattice: Sequence[Patch]) -> Array:
    """Return the figures on which two lattices must agree: the log mass, and then the moments.

    The moments are of the first frame's coordinates, in which they exist however heavy the tails.
    Each is on a scale on which a small difference is a number of standard deviations.
    """
    nodes, log_masses = _weighted_nodes(lattice)
    log_mass = logsumexp(log_masses)
    weights, z = np.exp(log_masses - log_mass), lattice[0].frame.from_free(nodes)
    mean = z @ weights
    sd = np.sqrt((z - mean[:, None]) ** 2 @ weights + np.finfo(float).tiny)
    return np.r_[log_mass, np.arcsinh(mean / sd), np.log(sd)]
