"""Find the one mode that the proposal starts from, and refuse if there may be another.

A log-concave density has only one. Any other is climbed from many independent starts, which must
agree. That is evidence and not proof: a mode that no start leads to is missed.
"""

from dataclasses import replace
from math import log

import numpy as np

from tableball.errors import BudgetExceeded, NoExactSolution, NotConverged, Refusal, attempt
from tableball.expr.kernels import Array
from tableball.integrate.features import FeatureKind
from tableball.integrate.importance.far_mass import check_far_mass, check_flat_priors
from tableball.integrate.importance.quasi_newton import ascend
from tableball.integrate.importance.smoothing import polished
from tableball.integrate.importance.space import Space
from tableball.integrate.safeguards.candidates import line_scan_candidates
from tableball.integrate.safeguards.flat_ridges import check_flat_ridges
from tableball.integrate.safeguards.modes import find_modes
from tableball.integrate.safeguards.newton import Modes, climb, heights_at
from tableball.integrate.safeguards.propriety import check_ray_ends, check_ties
from tableball.integrate.safeguards.rays import RISING_SLOPE, rays_from
from tableball.integrate.sampling import SamplingAids
from tableball.integrate.target import NoMass, Target, is_possible

STARTS_OF_A_KIND = 16  # two mirror-image modes then pass for one only once in 30,000 times
STARTS = 3 * STARTS_OF_A_KIND  # besides those that are placed by the first mode
STEPS_PER_CLIMB = 20  # about, for the forecast
ORDINARY_SPREAD = 2.0  # of the starts round the origin, where a vague prior puts few
OVERDISPERSION = 2.5  # of a prior's draws, since outliers make modes out in its tails
NEAR_SDS = (5, 30)  # the range of spreads of the starts round the first mode, in its widths
LEAST_AGREEMENT = 1 / 6  # a mode that fewer of the starts reach could as well have been missed
SCANNED_STARTS = 8  # the highest that a scan along each axis finds
NEGLIGIBLE_SHIFT = 0.1  # of the tolerance, by which another mode may move a mean or a variance

# A profile is taken at growing distances: from so many sds, to so far in the free coordinate.
PROFILE_SDS, PROFILE_REACH = 3.0, 10.0
PROFILE_RATIO = 1.4  # of each distance to the last
PLATE_PROFILE_RATIO = 2.0  # the same above a plate, where each point costs far more
PROFILE_STEP = 0.01  # of each distance, over which its slope is taken

NEWTON_AXES = 16  # with more, Newton's method is too dear for any but the last steps
# Of the climbs that end away from the first mode, Newton's method finishes only the highest.
FOLLOWED_STRAYS, FOLLOWED_DEAR_STRAYS = 8, 3
MAX_REFITS = 6  # of a field, each followed by a climb in its scales
SETTLED_MOVE = 0.5  # in sds of the scales, after which a refit would change little

MAX_TIE_AXES = 8  # the corners that tied observations make grow as a power of the axes


def find_mode(
    space: Space, aids: SamplingAids, tolerance: float, rng: np.random.Generator
) -> tuple[Space, Modes]:
    """Return the space with its field fitted, and the mode of its scales.

    Raises
    ------
    NoExactSolution
        If the density may have another mode that matters, or mass far from this one.
    Diverges
        If it is level along a ridge.
    """
    features = space.target.features
    if features is not None and FeatureKind.PHASE in features.rows:
        raise NoExactSolution("it is periodic in a variable, so a narrow mode could lie anywhere")
    rough = space.target if space.field is not None else aids.rough(space.target)
    if rough is not space.target:
        found = attempt(_checked_modes, Space(rough, None), aids, tolerance, rng)
        # Its heights are too rough to weigh one mode against another.
        if not isinstance(found, Refusal) and len(found[1].height) == 1:
            [place], [basis] = found[1].place, found[1].basis
            mode = polished(space.target.afresh(), place, basis, aids.has_kinks)
            if mode.converged[0]:
                return space, mode
    return _checked_modes(space, aids, tolerance, rng)


def _checked_modes(
    space: Space, aids: SamplingAids, tolerance: float, rng: np.random.Generator
) -> tuple[Space, Modes]:
    space, modes = _searched(space, aids, rng)
    check_flat_ridges(space.of_scales(), modes)
    if aids.one_mode:
        return space, modes
    check_flat_priors(space.of_scales(), modes)
    _check_agreement(modes, tolerance)
    check_far_mass(space.of_scales(), modes, tolerance)
    if space.field is None and space.scales <= MAX_TIE_AXES:
        check_ties(space.target, modes.place[0], modes.log_mass[0])
    return space, modes


def _searched(space: Space, aids: SamplingAids, rng: np.random.Generator) -> tuple[Space, Modes]:
    """Return the modes that are found by the search that suits the density."""
    if aids.quadrature_seeds is not None:
        return space, _as_for_quadrature(replace(space.target, seeds=aids.quadrature_seeds()))
    space, modes = _first_mode(space, aids, rng)
    if aids.one_mode:
        return space, modes
    if can_be_profiled(aids, space.target) and modes.converged[0]:
        assert aids.only_scale is not None
        modes = _along_the_profile(space.target.afresh(), modes, aids.only_scale)
        if modes.visits[0] >= STARTS or space.target.inner_dimensions:
            return space, modes
        # The profile was taken round a lesser mode, so the starts must vouch for the higher one.
        modes = modes._replace(visits=np.zeros(len(modes.height)))
    return space, _from_many_starts(space, aids, modes, rng)


def _as_for_quadrature(target: Target) -> Modes:
    """Search as quadrature would, with its scans and rays, so that no mode of its own is missed."""
    search = find_modes(target.afresh())
    modes = search.modes
    if search.is_rugged or not modes.converged[0]:
        raise NotConverged("it has many modes, or no smooth one")
    rays = rays_from(modes.place[0], modes.widths[0], target.axes)
    check_ray_ends(target, rays, modes.log_mass[0], RISING_SLOPE)
    # That search has its own rule for when to stop, so its modes count as fully confirmed.
    return modes._replace(visits=np.full(len(modes.height), STARTS))


def _first_mode(space: Space, aids: SamplingAids, rng: np.random.Generator) -> tuple[Space, Modes]:
    """Climb from the origin, and fit any field again at each new top until that stays put."""
    place = np.zeros(space.scales)
    space = space.fitted_at(place)
    if not space.scales:
        return _without_field(space)
    if not (aids.one_mode or can_be_profiled(aids, space.target)):
        _check_search_budget(space.of_scales())
    if not is_possible(heights_at(space.of_scales(), place[None]))[0]:
        starts = _starts(space, aids, rng)
        place = starts[heights_at(space.of_scales(), starts).argmax()]
    basis = np.eye(space.scales)
    for _ in range(MAX_REFITS):
        target, start = space.of_scales().afresh(), place
        if space.scales > NEWTON_AXES:
            [start], [basis] = ascend(target, place[None], basis)
        modes = polished(target, start, basis, aids.has_kinks)
        if not is_possible(modes.height[0]):
            raise NoMass
        moved = np.abs((modes.place[0] - place) / modes.widths[0]).max()
        if space.field is None or moved < SETTLED_MOVE:
            break
        place, basis = modes.place[0], np.diag(np.fmin(modes.widths[0], 1))
        space = space.fitted_at(place)
    return space, modes


def search_points(axes: int) -> int:
    """Return about how many points the climbs take, at two for each axis in each step."""
    return (STARTS + STARTS_OF_A_KIND) * STEPS_PER_CLIMB * 2 * axes


def _check_search_budget(target: Target) -> None:
    """Refuse before the climbs, if they would be too dear."""
    points = search_points(len(target.axes))
    if points > target.budget:
        raise BudgetExceeded(
            f"the search for other modes needs about {points:,} points, "
            f"and the budget is {target.budget:,}"
        )


def _without_field(space: Space) -> tuple[Space, Modes]:
    """Return a field that has no scales as the plain normal that it is, which is quicker to use."""
    assert space.field is not None
    size = len(space.target.axes)
    values, _ = space.field.at(np.empty((0, size + 1)), np.eye(size, size + 1))
    place = values[:, -1:].T
    basis = (values[:, :-1] - place.T)[None]
    mode = Modes(place, heights_at(space.target, place), basis, np.ones(1, bool), np.ones(1))
    return Space(space.target, None), mode


def _starts(space: Space, aids: SamplingAids, rng: np.random.Generator) -> Array:
    """Return starts in rows: from the prior, round the origin, and in pairs beyond the prior."""
    half = STARTS_OF_A_KIND // 2
    from_prior = aids.prior_draws(half + STARTS_OF_A_KIND, rng)[space.is_scale].T
    ordinary = rng.normal(0, ORDINARY_SPREAD, (half, space.scales))
    middle = np.median(from_prior, axis=0)
    stretched = OVERDISPERSION * (from_prior[half:] - middle)
    return np.vstack([from_prior[:half], ordinary, middle + stretched, middle - stretched])


def _starts_near(mode: Modes, rng: np.random.Generator) -> Array:
    """Return starts in opposite pairs, just beyond where the sampling will reach."""
    spreads = np.geomspace(*NEAR_SDS, STARTS_OF_A_KIND // 2)[:, None]
    steps = spreads * rng.standard_normal((len(spreads), mode.place.shape[1])) @ mode.basis[0].T
    return mode.place[0] + np.vstack([steps, -steps])


def can_be_profiled(aids: SamplingAids, target: Target) -> bool:
    """Say whether one smooth axis is all that could make a second mode."""
    return aids.only_scale is not None and target.features is None


def _along_the_profile(target: Target, known: Modes, scale: int) -> Modes:
    """Look for other modes along the one axis given which the density is log-concave.

    Every mode is a peak of the profile: the greatest density at each value of that axis. So climbs
    start only where the profile fails to fall away from the known mode, or slopes the other way.
    """
    [place], [basis], width = known.place, known.basis, known.widths[0, scale]
    farthest = max(PROFILE_REACH / width, PROFILE_SDS**2)
    ratio = PLATE_PROFILE_RATIO if target.inner_dimensions else PROFILE_RATIO
    sds = np.geomspace(PROFILE_SDS, farthest, 1 + int(log(farthest / PROFILE_SDS, ratio)))
    starts = np.tile(place, (2 * len(sds), 1))
    starts[:, scale] += width * np.r_[sds, -sds]
    along = basis[scale] / width
    given_scale = basis - np.outer(basis @ along, along)
    given_scale[scale] = 0.0
    tops, _ = ascend(target, starts, given_scale, summit=known.height[0])
    outwards = np.zeros(tops.shape)
    outwards[:, scale] = PROFILE_STEP * (starts[:, scale] - place[scale])
    heights, beyond = heights_at(target, np.stack([tops, tops + outwards])).reshape(2, 2, -1)
    nearer = np.insert(heights[:, :-1], 0, known.height[0], axis=1)
    rises = (heights > nearer) | (beyond > heights)
    known = known._replace(visits=np.full(1, STARTS))
    return climb(target, tops[rises.ravel()], known) if rises.any() else known


def _from_many_starts(
    space: Space, aids: SamplingAids, known: Modes, rng: np.random.Generator
) -> Modes:
    target = space.of_scales().afresh()
    starts, known = _starts(space, aids, rng), known.only(known.converged)
    count = len(starts)
    if known.height.size:  # most starts need only be followed back to it, which BFGS does cheaply
        ends, _ = ascend(
            target, np.vstack([starts, _starts_near(known, rng)]), known.basis[0], known.place[0]
        )
        arrived = (ends == known.place[0]).all(axis=1)
        known, starts = known._replace(visits=known.visits + arrived[:count].sum()), ends[~arrived]
    followed = FOLLOWED_DEAR_STRAYS if space.scales > NEWTON_AXES else FOLLOWED_STRAYS
    starts = starts[np.argsort(-heights_at(target, starts))[:followed]]
    modes = climb(target, starts, known)
    # Heavy tails pull from any distance, but a bump or a step is felt only from close by.
    if target.features is not None and target.features.rows.keys() - {FeatureKind.OUTLIER}:
        unit = np.minimum(modes.widths[0], 1)
        scanned = line_scan_candidates(target, modes.place[:1].T, unit, after_whole_scan=False)
        places, cells = scanned.place[:SCANNED_STARTS], scanned.width[:SCANNED_STARTS]
        widths = np.where(cells > 0, cells / 2, unit)
        modes = climb(target, places, modes, widths)
    return modes


def _check_agreement(modes: Modes, tolerance: float) -> None:
    """Refuse unless the highest point is a mode that many starts reach, and no other matters."""
    if not modes.converged[0]:
        raise NotConverged("it has no smooth mode, and is not known to have only one")
    best, others = modes.only(np.arange(1)), modes.only(np.arange(1, len(modes.height)))
    sds_away = np.linalg.norm((others.place - best.place) / best.widths, axis=1)
    # A climb that has not settled has no width of its own, and is given the mode's.
    log_share = np.where(
        others.converged, others.log_mass - best.log_mass, others.height - best.height
    )
    with np.errstate(all="ignore"):
        shifts = np.exp(log_share + np.log1p(sds_away**2))
    if (shifts > NEGLIGIBLE_SHIFT * tolerance).any():
        raise NotConverged(
            "its starts disagree: it has more than one mode. If labels or signs can be swapped, "
            "order them or fix one"
        )
    if modes.visits[0] < LEAST_AGREEMENT * STARTS:
        raise NotConverged(
            f"its starts disagree: only {modes.visits[0]:.0f} of {STARTS} reach its highest mode, "
            "so there may be others"
        )
