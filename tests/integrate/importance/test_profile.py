"""The search for other modes along the one axis given which a density is log-concave."""

import numpy as np
import pytest
from scipy import stats

from tableball.errors import NoExactSolution
from tableball.integrate.importance.mode import find_mode
from tableball.integrate.importance.space import Space
from tableball.integrate.sampling import SamplingAids
from tableball.integrate.target import Axis, Target

SIZE, SCALE = 5, 2


def search(profile, only_scale=SCALE, inner_dimensions=1):
    """Return the mode and the number of points tried. The others are normal round a curve."""
    counts = []

    def log_density(u):
        counts.append(u.shape[1])
        gaps = np.delete(u, SCALE, axis=0) - 3 * np.tanh(u[SCALE])
        return profile(u[SCALE]) - (gaps**2).sum(axis=0) / (2 * 0.3**2)

    target = Target(
        log_density, [Axis(f"u{i}") for i in range(SIZE)], inner_dimensions=inner_dimensions
    )
    aids = SamplingAids(
        one_mode=False,
        has_kinks=False,
        prior_draws=lambda count, rng: rng.normal(0, 3, (SIZE, count)),
        values=lambda u: u,
        only_scale=only_scale,
    )
    _, modes = find_mode(Space(target, None), aids, 0.01, np.random.default_rng(0))
    return modes.place[0], sum(counts)


def two_peaks(place, width, log_share):
    def profile(s):
        other = log_share + stats.norm.logpdf(s, place, width)
        return np.logaddexp(stats.norm.logpdf(s, 0.1, 0.15), other)

    return profile


@pytest.mark.parametrize("profile", [stats.norm(0.1, 0.15).logpdf, two_peaks(4, 0.7, -30)])
def test_it_finds_the_mode_that_many_starts_do_with_fewer_points(profile):
    (place, points), (by_starts, more_points) = search(profile), search(profile, None)
    np.testing.assert_allclose(
        place, np.insert(np.full(4, 3 * np.tanh(0.1)), SCALE, 0.1), atol=0.02
    )
    np.testing.assert_allclose(place, by_starts, atol=0.02)
    assert points < more_points


@pytest.mark.parametrize("log_share", [-4, 0])
@pytest.mark.parametrize(
    ("place", "width"),
    [(-6, 1), (-3, 0.5), (-1.5, 0.15), (2, 0.3), (2.7, 0.15), (5, 0.3), (8, 1)]
    + [(place, 0.1) for place in (1.5, 3, 7)],
)
@pytest.mark.parametrize("inner_dimensions", [0, 1])
def test_a_second_peak_of_the_profile_is_refused(place, width, log_share, inner_dimensions):
    with pytest.raises(NoExactSolution, match="more than one mode"):
        search(two_peaks(place, width, log_share), SCALE, inner_dimensions)
