"""Integrals of smooth densities by the trapezoid rule, which converges exponentially on them.

Round each mode a lattice is laid in whitened coordinates, stretched so that tails take few steps.
It spreads from node to node wherever the density matters, so it follows ridges and funnels.
"""

from collections.abc import Callable, Iterable
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from tableball import limits
from tableball.errors import NotConverged
from tableball.expr.kernels import Array, distinct, logsumexp
from tableball.integrate.contract import Integrator, Rule, Survey
from tableball.integrate.features import Kind, steps_between
from tableball.integrate.rejection import Cells, cells_of, draw_by_rejection
from tableball.integrate.safeguards.far_ends import LEVEL
from tableball.integrate.target import IMPOSSIBLE, Diverges, NoMass, Target

STRETCH = 4.0  # steps are even out to this many standard deviations, and then grow
RIDGE = 8.0  # a mode this many times longer than it is wide
# A normal density has next to nothing at this many radians for each sd, so whatever is faster is a
# ripple on it, which a lattice would alias and the series for a marginal would leave out.
RIPPLE = 4.0
# At a kink a mode looks far narrower, and so lighter, than it is. However light, each is followed
# until its own mass has fallen by this many nats.
OWN_DEPTH = 6.0
POINTS_FOR_A_MODE = {2: 2_000, 3: 20_000, 4: 200_000}  # typically, by dimensions
RUGGED_MODES = 50  # about as many as a weak cycle has
_BITS = 15  # of each coordinate, in the integer that names a node


class Frame(NamedTuple):
    """Coordinates in which the density near one mode is roughly standard normal.

    They are sheared by `inner`, stretched axis by axis, and sheared again by `outer`.
    """

    centre: Array
    inner: Array
    outer: Array
    height: float

    @classmethod
    def at(cls, place: Array, height: float, basis: Array) -> "Frame":
        """Return the frame for a mode."""
        scales = np.linalg.norm(basis, axis=1)
        left, widths, _ = np.linalg.svd(basis / scales[:, None])
        root = left * widths @ left.T  # of all whitenings, the one nearest the axes
        # Long tails tend to run along the axes, but stretching those would bend a thin ridge.
        if widths[0] < RIDGE * widths[-1]:
            return cls(place, root, np.diag(scales), float(height))
        return cls(place, np.eye(len(place)), scales[:, None] * root, float(height))

    @property
    def log_volume(self) -> float:
        """The log of the map's Jacobian at the mode."""
        return float(np.linalg.slogdet(self.outer)[1] + np.linalg.slogdet(self.inner)[1])

    def outward(self, z: Array) -> tuple[Array, Array]:
        """Return the points at these coordinates, and the log of the map's Jacobian."""
        sheared = self.inner @ z / STRETCH
        volume = np.log(np.cosh(sheared)).sum(axis=0) + self.log_volume
        return self.centre[:, None] + self.outer @ (STRETCH * np.sinh(sheared)), volume

    def inward(self, u: Array) -> Array:
        """Return the coordinates of these points."""
        stretched = np.linalg.solve(self.outer, u - self.centre[:, None])
        return np.linalg.solve(self.inner, STRETCH * np.arcsinh(stretched / STRETCH))


class Patch(NamedTuple):
    """The nodes round one mode, sorted by name, with the log density of their coordinates."""

    step: float
    names: Array
    logs: Array


class LatticeIntegral(Integrator):
    """An integral in two to four dimensions."""

    dimensions = range(2, 5)
    search = "from many starts"
    evenly_spaced = True

    @classmethod
    def forecast(cls, survey: Survey) -> float:
        """Return the points round one mode, or round many."""
        rugged = survey.modes is not None and survey.modes.is_rugged
        return POINTS_FOR_A_MODE[survey.dimensions] * (RUGGED_MODES if rugged else 1)

    def __init__(self, target: Target, survey: Survey) -> None:
        search = survey.modes
        assert search is not None
        self.target, self._dimensions = target, len(target.axes)
        self.depth = 26.0 if self._dimensions == 2 else 19.0
        self._strides = 1 << (_BITS * np.arange(self._dimensions))
        self._moves = np.stack([self._strides, -self._strides])
        if not search.peaks.height[0] > IMPOSSIBLE:
            raise NoMass("the density was zero or undefined at every point tried")
        if not search.exhaustive:
            raise NotConverged("it has more modes than the search can be sure of finding")
        peaks = search.important
        framed = peaks.settled | (np.arange(len(peaks.height)) == 0)
        self.frames = [Frame.at(*peak[:3]) for peak in zip(*peaks.only(framed), strict=True)]
        self._levels: list[list[Patch]] = []
        self._first = 0
        summaries, errors = [self._summary(0)], []
        self._check_ripples()
        with np.errstate(all="ignore"):
            self._check_handovers()
        while True:
            summaries.append(self._summary(len(summaries)))
            self.error = float(np.abs(summaries[-1] - summaries[-2]).max())
            if self.error < target.tolerance:
                break
            errors.append(self.error)
            self._check_progress(errors)
        self._first, self.log_mass = len(summaries) - 2, float(summaries[-1][0])
        if not self._covers(peaks.place.T, range(len(self.frames))).all():
            raise NotConverged("it is high in places where it has no smooth mode")

    def _check_ripples(self) -> None:
        """Refuse if, where the mass is, a phase or a bump is far finer than the mode."""
        features = self.target.features
        kinds = features.rows.keys() & {Kind.PHASE, Kind.RESIDUAL} if features else ()
        for frame, patch in zip(self.frames, self._patches(0), strict=True) if kinds else ():
            assert features is not None
            shares = np.cumsum(np.exp(patch.logs - logsumexp(patch.logs)))
            typical = np.unique(np.searchsorted(shares, np.linspace(0.01, 0.99, 50)))
            z = self._indices(patch.names[typical]) * patch.step
            for move in np.eye(self._dimensions)[..., None] / 2:
                before, after = (features.at(frame.outward(z + x)[0]) for x in (-move, move))
                if any(steps_between(k, before[k], None, after[k]).max() > RIPPLE for k in kinds):
                    raise NotConverged("it has ripples that are much finer than its modes")

    def _check_progress(self, errors: list[float]) -> None:
        """Give up early if the levels left cannot meet the tolerance, even at twice the pace."""
        if len(errors) > 2:
            room = limits.MAX_LATTICE_NODES[self._dimensions] / max(
                len(patch.names) for patch in self._levels[-1]
            )
            levels = np.floor(np.log2(room) / (self._dimensions / 2))
            pace = min(0.5, errors[-1] / errors[-2], errors[-2] / errors[-3])
            if errors[-1] * pace ** (2 * levels) > self.target.tolerance:
                raise NotConverged(
                    f"it is too rough: the error is {errors[-1]:.0e}, and falls too slowly"
                )

    def _share(self, index: int, z: Array) -> Array:
        """Return the log density in one frame, of the share that its mode accounts for."""
        u, volume = self.frames[index].outward(z)
        logs = self.target(u) + volume
        if len(self.frames) > 1:  # a smooth split, so that overlapping patches count nothing twice
            logs += self._claims(u)[index]
        return np.where(logs < IMPOSSIBLE, -np.inf, logs)

    def _claims(self, u: Array) -> Array:
        """Return the log of each frame's share of each point: a partition of unity."""
        claims = np.array([f.height - (f.inward(u) ** 2).sum(axis=0) / 2 for f in self.frames])
        return claims - logsumexp(claims, axis=0)

    def _check_handovers(self) -> None:
        """Refuse if one patch leaves mass to another that never spread that far."""
        if len(patches := self._patches(0)) == 1:
            return
        floor = max(patch.logs.max() for patch in patches) + np.log(self.target.tolerance)
        for index, patch in enumerate(patches):
            u, volume = self.frames[index].outward(self._indices(patch.names) * patch.step)
            claims = self._claims(u)
            heights = patch.logs - volume - claims[index]
            for other, frame in enumerate(self.frames):
                theirs = claims.argmax(axis=0) == other
                if other != index and theirs.any():
                    heavy = heights[theirs] + frame.outward(frame.inward(u[:, theirs]))[1] > floor
                    if not self._covers(u[:, theirs][:, heavy], [other]).all():
                        raise NotConverged(
                            "its modes are too unlike a normal to share the mass out"
                        )

    def _indices(self, names: Array) -> Array:
        shifts = _BITS * np.arange(self._dimensions)[:, None]
        return (names >> shifts & (1 << _BITS) - 1) - (1 << _BITS - 1)

    def _names(self, indices: Array) -> Array:
        return self._strides @ (indices + (1 << _BITS - 1))

    def _spread(self, index: int, step: float) -> Patch:
        frame, moves = self.frames[index], self._moves.reshape(-1, 1)
        best = max(f.height + f.log_volume for f in self.frames)
        fresh = self._names(_ball(self._dimensions, min(4.5 / step, 20)))
        if self._levels:  # what mattered on the last lattice will matter on this one
            last = self._levels[-1][index]
            z = self._indices(last.names[last.logs > best - self.depth]) * last.step
            corners = [np.floor(z / step), np.ceil(z / step), np.rint(z / step)]
            fresh = np.r_[fresh, self._names(np.hstack(corners).astype(np.int64))]
        names, logs, fresh = np.empty(0, np.int64), np.empty(0), distinct(fresh)
        own = -np.inf
        while fresh.size:
            if len(names) + len(fresh) > limits.MAX_LATTICE_NODES[self._dimensions]:
                raise NotConverged(
                    f"it needs over {len(names) + len(fresh):,} nodes in one lattice"
                )
            indices = self._indices(fresh)
            if np.abs(indices).max() > (1 << _BITS - 1) - 2:
                raise NotConverged("it reaches too far for a lattice")
            values = self._share(index, indices * step)
            best = max(best, np.fmax.reduce(values, initial=-np.inf))
            places = np.searchsorted(names, fresh)
            names, logs = np.insert(names, places, fresh), np.insert(logs, places, values)
            own = max(own, np.fmax.reduce(values, initial=-np.inf))
            around = distinct(fresh[values > min(best - self.depth, own - OWN_DEPTH)] + moves)
            fresh = around[~_found(names, around)[1]]
        places, found = _found(names, names[np.isnan(logs)] + moves)
        cliffs = places[found & (logs[places] > best - self.depth + 8)]
        if cliffs.size:
            cliff = cliffs[logs[cliffs].argmax()]
            u = frame.outward(self._indices(names[[cliff]]) * step)[0][:, 0]
            remoteness = [axis.remoteness(x) for axis, x in zip(self.target.axes, u, strict=True)]
            if max(remoteness) > 100 and logs[cliff] > best - 2:
                self._check_level(u, int(np.argmax(remoteness)))
            raise NotConverged("it is NaN, or out of range, right beside where it is large")
        return Patch(step, names, np.where(np.isnan(logs), -np.inf, logs))

    def _check_level(self, u: Array, index: int) -> None:
        """Raise `Diverges` unless the density is still falling, however slowly, at a far point."""
        axis = self.target.axes[index]
        inner = np.where(np.arange(len(u)) == index, u / 2, u)
        there, before = self.target(np.column_stack([u, inner]))
        if axis.infinite_ends is None or not before - there > -LEVEL * abs(u[index]) / 2:
            raise Diverges(axis)

    def _patches(self, level: int) -> list[Patch]:
        while len(self._levels) <= level:
            step, growth = 2 ** (-len(self._levels) / 2), 2 ** (self._dimensions / 2)
            if self._levels:
                needed = int(0.7 * growth * max(len(patch.names) for patch in self._levels[-1]))
                if needed > min(limits.MAX_LATTICE_NODES[self._dimensions], self.target.budget):
                    raise NotConverged(f"it is too rough, and would need over {needed:,} nodes")
            with np.errstate(all="ignore"):
                self._levels.append([self._spread(i, step) for i in range(len(self.frames))])
        return self._levels[level]

    def _weighted(self, level: int) -> tuple[Array, Array]:
        patches = self._patches(level)
        nodes = [
            frame.outward(self._indices(patch.names) * patch.step)[0]
            for frame, patch in zip(self.frames, patches, strict=True)
        ]
        logs = np.concatenate([patch.logs for patch in patches])
        return np.hstack(nodes), logs + self._dimensions * np.log(patches[0].step)

    def _summary(self, level: int) -> Array:
        """Return the log mass, and two moments of each coordinate, with the tails drawn in."""
        nodes, logs = self._weighted(level)
        log_mass = logsumexp(logs)
        weights, z = np.exp(logs - log_mass), self.frames[0].inward(nodes)
        mean = z @ weights
        sd = np.sqrt((z - mean[:, None]) ** 2 @ weights + 1e-300)
        return np.r_[log_mass, np.arcsinh(mean / sd), np.log(sd)]

    def _covers(self, u: Array, frames: Iterable[int]) -> Array:
        covered = np.zeros(u.shape[1], dtype=bool)
        for index in frames:
            frame, patch = self.frames[index], self._levels[-1][index]
            indices = np.clip(np.rint(frame.inward(u) / patch.step), -16_000, 16_000)
            covered |= _found(patch.names, self._names(indices.astype(np.int64)))[1]
        return covered

    def rule(self, level: int) -> Rule:
        """Return a rule, finer at each level."""
        self.target.used = 0
        nodes, logs = self._weighted(self._first + level)
        kept = logs > logs.max() - 700
        nodes, logs = nodes[:, kept], logs[kept]
        modes = _owners(self._patches(self._first + level))[kept]
        return Rule(nodes, logs - logsumexp(logs), logs < logs.max() - self.depth, modes)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Return independent draws."""
        patches = self._patches(self._first + 1)
        owners, names = _owners(patches), np.concatenate([patch.names for patch in patches])

        def by_frame(function: Callable[[int, Array], Array], cell: Array, offset: Array) -> Array:
            self.target.used = 0
            z = (self._indices(names[cell]) + offset) * patches[0].step
            order = np.argsort(owners[cell], kind="stable")
            pieces = [function(i, z[:, owners[cell] == i]) for i in np.unique(owners[cell])]
            return np.concatenate(pieces, axis=-1)[..., np.argsort(order)]

        cells = Cells(*map(np.hstack, zip(*map(self._cells, patches), strict=True)))
        drawn = draw_by_rejection(cells, partial(by_frame, self._share), count, rng)
        return by_frame(lambda index, z: self.frames[index].outward(z)[0], *drawn)

    def _cells(self, patch: Patch) -> Cells:
        places, found = _found(patch.names, patch.names + self._moves[..., None])
        floor = patch.logs.max() - self.depth - 5
        return cells_of(patch.logs, np.where(found, places, -1), floor)


def _owners(patches: list[Patch]) -> Array:
    return np.repeat(np.arange(len(patches)), [len(patch.names) for patch in patches])


@cache
def _ball(dimensions: int, radius: float) -> Array:
    reach = int(radius)
    indices = np.indices((2 * reach + 1,) * dimensions).reshape(dimensions, -1) - reach
    return indices[:, (indices**2).sum(axis=0) <= radius**2]


def _found(names: Array, wanted: Array) -> tuple[Array, Array]:
    places = np.minimum(np.searchsorted(names, wanted), len(names) - 1)
    return places, names[places] == wanted
