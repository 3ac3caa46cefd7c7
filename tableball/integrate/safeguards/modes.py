"""Search widely for the modes of a log density, by Newton's method from many starts at once."""

from functools import cache
from itertools import combinations
from typing import NamedTuple

import numpy as np
from scipy.stats import qmc

from tableball.expr.kernels import Array
from tableball.integrate.features import Kind
from tableball.integrate.safeguards.far_ends import rays_from
from tableball.integrate.safeguards.summits import (
    RELEVANT,
    Summits,
    summits_of_lines,
    summits_of_whole,
)
from tableball.integrate.target import IMPOSSIBLE, Diverges, Target

MAX_ITERATIONS = 60
MAX_STARTS = 512
NEGLIGIBLE = 30.0  # in log mass, below the best mode
SUMMITS_AT_ONCE = 12
FEW = 4  # modes, as many as a swap and a change of sign make
MAX_SUMMITS = 120  # that matter. More are better integrated as one rough surface
_STRIDES = np.array([32, 8, 2, 1, 0.4, 0.1, 0.01, 1e-3])


class Peaks(NamedTuple):
    """Points that have been climbed to. Each basis takes standard normal steps to local ones."""

    place: Array
    height: Array
    basis: Array
    settled: Array
    visits: Array

    def only(self, which: Array) -> "Peaks":
        """Return some of the peaks."""
        return Peaks(*(field[which] for field in self))

    @property
    def log_mass(self) -> Array:
        """The mass near each, up to a constant, were the density normal there."""
        return self.height + np.linalg.slogdet(self.basis)[1]

    @property
    def widths(self) -> Array:
        """The standard deviation along each axis, were the density normal there."""
        return np.linalg.norm(self.basis, axis=2)


class ModeSearch(NamedTuple):
    """The outcome of a search for modes."""

    peaks: Peaks  # all that were climbed to, highest first
    exhaustive: bool  # whether further starts had stopped finding more

    @property
    def important(self) -> Peaks:
        """The modes that matter, and any high points that did not settle."""
        return self.peaks.only(_important(self.peaks))

    @property
    def is_rugged(self) -> bool:
        """Whether there are too many modes that could matter to lay a lattice round each."""
        heights = self.peaks.height[self.peaks.settled]
        return not self.exhaustive or (heights > self.peaks.height[0] - RELEVANT).sum() > FEW


def find_peaks(target: Target) -> ModeSearch:
    """Climb from the summits of the scans, and from scattered starts until they find no more."""
    dimensions = len(target.axes)
    count = 32 if target.cost < 1e4 else 16 if target.cost < 1e5 else 4
    sobol = qmc.Sobol(dimensions, rng=0)  # the same model always gets the same answer

    def scatter(size: int, scales: list[float]) -> Array:
        return np.resize(scales, size)[:, None] * np.tan(2.8 * (sobol.random(size) - 0.5))

    peaks = _climb(target, _starts(target, scatter(8 * count, [0.5, 1, 2, 10]), count // 2))
    peaks, exhaustive = _climb_summits(target, summits_of_whole(target, peaks.place[0]), peaks)
    if not (exhaustive and peaks.height[0] > IMPOSSIBLE):
        return ModeSearch(peaks, False)
    _check_rays(target, peaks.only(np.arange(1)))
    # Where phases make modes by the thousand, the scan has seen them all, and chance need not.
    counted = target.features is not None and Kind.PHASE in target.features.rows
    while True:
        # Other modes tend to lie some widths away, or at a mirror image or a relabelling.
        best = peaks.place[0]
        near = best + scatter(4 * count, [3, 10, 100, 1000]) @ peaks.basis[0].T
        mirrors = best * (1 - 2 * np.array(list(np.ndindex((2,) * dimensions)))[1:])
        swaps = [best[_swapped(dimensions, i, j)] for i, j in combinations(range(dimensions), 2)]
        wide = scatter(4 * count, [1, 3, 30, 1000])
        starts = [_starts(target, near, count // 2), _starts(target, wide, count // 4)]
        starts.append(_starts(target, np.vstack([mirrors, *swaps]), 2 * count, spread=False))
        starts.append(_far_summits(target, peaks))
        if target.seeds is not None:
            starts.append(target.seeds.T[: 2 * count])
        before = peaks.only(peaks.settled)
        peaks = _climb(target, np.vstack(starts), peaks)
        through = peaks.place[_important(peaks) & peaks.settled][:6].T
        if through.size:
            summits = summits_of_lines(target, through, peaks.widths[0])
            peaks = _climb_summits(target, summits, peaks)[0]
        if peaks.height[0] > before.height.max(initial=-np.inf) + 1:  # the other axes have moved
            peaks, exhaustive = _climb_summits(
                target, summits_of_whole(target, peaks.place[0]), peaks
            )
        found = peaks.only(peaks.settled)
        fresh = (
            _important(found).sum() > _important(before).sum()
            or peaks.height[0] > before.height.max(initial=-np.inf) + 1
        )
        # Many modes that were each reached only once suggest many more that were missed.
        lonely = not counted and (found.visits == 1).sum() > 0.4 * peaks.visits.sum()
        if not found.height.size or not (fresh or lonely) or not peaks.settled[0]:
            return ModeSearch(peaks, exhaustive)
        count *= 2
        if count > MAX_STARTS or not exhaustive:
            return ModeSearch(peaks, False)


def _climb_summits(target: Target, summits: Summits, peaks: Peaks) -> tuple[Peaks, bool]:
    """Climb from the highest summits until some add nothing. Say whether that came about."""

    def relevant(peaks: Peaks) -> int:
        return int((peaks.settled & (peaks.height > peaks.height[0] - RELEVANT)).sum())

    for start in range(0, len(summits.height), SUMMITS_AT_ONCE):
        if start >= MAX_SUMMITS and _important(peaks).sum() > MAX_SUMMITS / 2:
            return peaks, False
        place, _, width = (field[start : start + SUMMITS_AT_ONCE] for field in summits)
        before, top = relevant(peaks), peaks.height[0]
        widths = np.where(width > 0, width / 2, np.minimum(peaks.widths[0], 1))
        peaks = _climb(target, place, peaks, widths)
        gained = relevant(peaks) > before or peaks.height[0] > top + 1
        if not gained or start >= 2 * MAX_SUMMITS:  # by then, the gains are too light to matter
            break
    return peaks, True


def _far_summits(target: Target, peaks: Peaks) -> Array:
    """Return the places on the rays from the best peak where mass that matters rises again."""
    rays = rays_from(peaks.place[0], peaks.widths[0], target.axes)
    heights = _heights(target, np.moveaxis(rays.points, 0, -1))
    rising = heights[:, 1:] > heights[:, :-1]
    heavy = (heights + rays.log_volumes > peaks.log_mass[0] - NEGLIGIBLE)[:, 1:-1]
    summits = rising[:, :-1] & ~rising[:, 1:] & heavy
    order = np.argsort(-heights[:, 1:-1][summits])[:SUMMITS_AT_ONCE]
    return rays.points[:, :, 1:-1][:, summits].T[order]


def _swapped(length: int, i: int, j: int) -> list[int]:
    return [j if k == i else i if k == j else k for k in range(length)]


def _important(peaks: Peaks) -> Array:
    mass = peaks.log_mass
    high = peaks.height > peaks.height.max(initial=-np.inf) - NEGLIGIBLE / 2
    return high | (peaks.settled & (mass > mass[peaks.settled].max(initial=-np.inf) - NEGLIGIBLE))


def _starts(target: Target, candidates: Array, count: int, spread: bool = True) -> Array:
    """Pick the highest candidates and, since the highest may share one hill, some others."""
    heights = np.nan_to_num(target(candidates.T), nan=-np.inf, neginf=-np.inf)
    order = np.argsort(-heights)[: max(1, (heights > -np.inf).sum())]
    if not spread or len(order) <= count:
        return candidates[order[:count]]
    return candidates[order[np.unique(np.geomspace(1, len(order), count).astype(int)) - 1]]


@cache
def _stencil(dimensions: int) -> Array:
    unit = np.eye(dimensions)
    half = np.vstack([unit, *(unit[i] + unit[j] for i, j in combinations(range(dimensions), 2))])
    return np.vstack([half, -half])


def _heights(target: Target, points: Array) -> Array:
    values = target(points.reshape(-1, points.shape[-1]).T).reshape(points.shape[:-1])
    return np.where(np.isnan(values), -np.inf, values)


def _climb(
    target: Target, starts: Array, known: Peaks | None = None, widths: Array | None = None
) -> Peaks:
    """Climb from each start. Those that come with widths are from a scan, and not by chance."""
    count, dimensions = starts.shape
    basis = np.eye(dimensions) * (np.ones(starts.shape) if widths is None else widths)[:, None]
    visits = np.full(count, 1.0 if widths is None else 0.0)
    peaks = Peaks(starts, _heights(target, starts), basis, np.zeros(count, bool), visits)
    stalls = np.zeros(count)
    if known is not None:
        peaks = Peaks(*map(np.concatenate, zip(known, peaks, strict=True)))
        stalls = np.r_[np.full(len(known.height), np.inf), stalls]
    with np.errstate(all="ignore"):
        for iteration in range(MAX_ITERATIONS):
            moving = ~peaks.settled & (stalls < 12) & (peaks.height > -np.inf)
            if not moving.any():
                break
            moved = _newton_step(target, peaks.only(moving))
            gain = moved.height - peaks.height[moving]
            # Give up on a climb that, at its present pace, would never come to matter.
            hopeless = (iteration > 5) & (moved.height + 100 * gain < peaks.height.max() - 100)
            stalls[moving] = np.where(gain > 1e-3, 0, stalls[moving] + 1)
            stalls[moving] += 4 * hopeless * (iteration - 5)
            for field, update in zip(peaks, moved, strict=True):
                field[moving] = update
            order = _merge(peaks)
            peaks, stalls = peaks.only(order), stalls[order]
    return peaks


def _newton_step(target: Target, peaks: Peaks) -> Peaks:
    place, height, basis, _, visits = peaks
    dimensions = place.shape[1]
    # Far from a mode the log density is huge, and its differences must stand clear of rounding.
    reach = np.maximum(0.05, 1e-5 * np.sqrt(np.abs(height)))[:, None]
    offsets = reach[..., None] * (_stencil(dimensions) @ basis.mT)
    ahead, behind = np.split(_heights(target, place[:, None] + offsets), 2, axis=1)
    slope = (ahead - behind)[:, :dimensions] / (2 * reach)
    bends = (2 * height[:, None] - ahead - behind) / reach**2
    curvature = bends[:, :dimensions, None] * np.eye(dimensions)
    for pair, (i, j) in enumerate(combinations(range(dimensions), 2), start=dimensions):
        curvature[:, i, j] = curvature[:, j, i] = (bends[:, pair] - bends[:, i] - bends[:, j]) / 2
    at_edge = (height > IMPOSSIBLE) & (np.minimum(ahead, behind) < IMPOSSIBLE).any(axis=1)
    blocked = at_edge | ~np.isfinite(curvature).all(axis=(1, 2))
    curvature[blocked], slope[blocked] = 100 * np.eye(dimensions), 0
    values, vectors = np.linalg.eigh(curvature)
    # A step that straddles a cliff overstates the curvature, so the basis changes by degrees.
    rescale = vectors / np.sqrt(np.clip(np.abs(values), 1 / 64, 1e6))[:, None, :]
    along = (slope[:, None] @ vectors)[:, 0] / np.maximum(np.abs(values), 1 / 64)
    step = (basis @ vectors @ along[..., None])[..., 0]
    trials = place[:, None] + _STRIDES[:, None] * step[:, None]
    trials = np.concatenate([place[:, None], trials, place[:, None] + offsets], axis=1)
    reached = _heights(target, trials[:, 1 : 1 + len(_STRIDES)])
    heights = np.column_stack([height, reached, ahead, behind])
    best = np.arange(len(place)), heights.argmax(axis=1)
    steady = ((values > 0.25) & (values < 4)).all(axis=1)
    settled = steady & (heights[best] - height < 0.01) & ((slope**2).sum(axis=1) < 0.1)
    basis = basis @ rescale
    usable = np.isfinite(basis).all(axis=(1, 2)) & (np.abs(np.linalg.det(basis)) > 1e-300)
    basis[~usable] = np.eye(dimensions)
    return Peaks(trials[best], heights[best], basis, settled & (height > IMPOSSIBLE), visits)


def _merge(peaks: Peaks) -> Array:
    """Return the distinct peaks, highest first, and credit each with the visits of its doubles."""
    order = np.argsort(-peaks.height, kind="stable")
    alive = np.ones(len(order), dtype=bool)
    for index in order[peaks.settled[order]]:
        if alive[index]:
            steps = (peaks.place - peaks.place[index]) @ np.linalg.pinv(peaks.basis[index], 0).T
            distance = (steps**2).sum(axis=1)
            # Close by, or on the way up a hill that is as good as normal.
            fall = peaks.height[index] - peaks.height
            same = (distance < 0.5) | (
                (distance < 9) & (np.abs(fall - distance / 2) < 0.1 * distance)
            )
            same &= alive & (fall > -0.1)
            same[index] = False
            peaks.visits[index] += peaks.visits[same].sum()
            alive &= ~same
    return order[alive[order]]


def _check_rays(target: Target, best: Peaks) -> None:
    """Raise if, under flat priors, the density stays level along a ridge or out from the origin."""
    flat = np.array([axis.improper for axis in target.axes])
    limits = np.array([min(1e7, -axis.limits[0], axis.limits[1]) for axis in target.axes])
    widest = np.linalg.svd(best.basis[0])[0][:, 0]
    for direction in np.vstack([widest, -widest, best.place[0]]) * flat:
        if np.abs(direction).max() > 1e-3:
            far = 0.5 * np.min(limits / (np.abs(direction) + 1e-300))
            ray = best.place[0] + np.array([1e-2, 0.1, 1])[:, None] * far * direction
            if (_heights(target, ray) > best.height[0] - 1e-2).all() and not _is_wide(
                target, best, far * direction
            ):
                raise Diverges(target.axes[int(np.abs(direction).argmax())])


def _is_wide(target: Target, best: Peaks, step: Array) -> bool:
    """Say whether a level stretch is only the top of a very wide mode, which falls in the end."""
    width = np.linalg.norm(best.basis[0], 2)
    return (
        bool(best.settled[0])
        and np.linalg.cond(best.basis[0] / np.linalg.norm(best.basis[0], axis=1)[:, None]) < 1e8
        and width > np.abs(step).max()
    )
