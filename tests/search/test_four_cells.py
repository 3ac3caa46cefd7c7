"""The textbook figures, reached from files on a real map."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import integrate, optimize, stats

import tableball as tb
from models import search_beacon, search_grid
from tableball.search.allocation import Prospects
from tests.search.incidents import FOUR, by_cell

PRIOR = np.array(list(FOUR.values()))


def assert_six_places(actual, expected):
    assert_allclose(actual, expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize("cell_m", [30, 700, 5000])
@pytest.mark.parametrize(
    ("misses", "pos", "best"), [("A", 0.36, "B"), ("AB", 0.63, "C"), ("AA", 0.396, "B")]
)
def test_agrees_with_the_solver(incident, cell_m, misses, pos, best):
    result = incident.four_cells(*((cell, {"pod": 0.9}) for cell in misses), cell_m=cell_m)
    exact = tb.solve(search_grid.model(tuple(misses)))

    assert_allclose(by_cell(result), exact["wreck"].pmf(np.arange(4)), rtol=1e-9)
    assert_allclose(result.cumulative_pos, 1 - np.exp(exact.log_evidence), rtol=1e-9)
    assert result.cumulative_pos == pytest.approx(pos)
    assert result.ranking.name[1] == best


def test_cumulative_pos_is_not_a_sum(incident):
    one = incident.four_cells(("A", {"pod": 0.8}))
    two = incident.four_cells(("A", {"pod": 0.8}), ("B", {"pod": 0.8}))

    assert_six_places(by_cell(one), [0.117647, 0.441176, 0.294118, 0.147059])
    assert_six_places([one.cumulative_pos, two.cumulative_pos], [0.32, 0.56])
    assert_six_places(1 - (1 - two.cumulative_pos) / (1 - one.cumulative_pos), 0.352941)


@pytest.mark.parametrize(
    ("law", "pods"),
    [
        ("exponential", [0.393469, 0.632121, 0.864665]),
        ("inverse cube", [0.469116, 0.789909, 0.987811]),
        ("definite range", [0.5, 1, 1]),
    ],
)
def test_detection_laws(incident, law, pods):
    misses = [
        (cell, {"coverage": c, "law": law}) for cell, c in zip("ABC", [0.5, 1, 2], strict=True)
    ]
    assert_six_places(by_cell(incident.four_cells(*misses), "pod_so_far"), [*pods, 0])


def test_inverse_cube_coverage_does_not_add(incident):
    result = incident.four_cells(*[("A", {"coverage": 0.5, "law": "inverse cube"})] * 2)
    assert_six_places(by_cell(result, "pod_so_far")[0], 0.718162)


def test_a_miss_reweights_the_scenarios(incident):
    tables = {"near": {"A": 0.7, "B": 0.3}, "far": {"A": 0.1, "B": 0.3, "C": 0.4, "D": 0.2}}
    scenarios = [{"name": n, "table": incident.table(t, f"{n}.csv")} for n, t in tables.items()]
    result = incident.four_cells(("A", {"pod": 0.8}), scenario=scenarios)

    assert_six_places(by_cell(result, "prior_poa"), PRIOR)
    assert_six_places([result.scenario_weights[name] for name in tables], [0.323529, 0.676471])


def test_the_rest_of_the_world_gains_from_a_miss(incident):
    scenario = {"name": "half", "table": incident.table({"A": 0.5}, "half.csv")}
    result = incident.four_cells(("A", {"pod": 0.8}), scenario=[scenario])
    assert_six_places([result.prior_off_map, result.off_map], [0.5, 0.5 / 0.6])
    assert_six_places(result.posterior.sum(), 0.1 / 0.6)


def test_a_dead_beacon_is_dead_on_every_pass(incident):
    def listen(*sensors):
        misses = [("A", {"pod": 0.9, "sensor": name}) for name in sensors]
        return incident.four_cells(
            *misses, sensor=[{"name": n, "works": 0.8} for n in set(sensors)]
        )

    shared = listen(*"aaa")
    assert_six_places([by_cell(shared)[0], by_cell(listen(*"abc"))[0]], [0.118062, 0.014424])
    assert_six_places(shared.sensors["a"].posterior["works"].pmf(0), 0.293979)
    assert_six_places(by_cell(listen("a"))[0], 0.157303)


def test_agrees_with_the_beacon_model_and_plans_for_a_dead_beacon(incident):
    misses = [("A", {"pod": 0.77, "sensor": "beacon"})] * 2
    sensor = [{"name": "beacon", "works": 0.5}]
    looking = incident.four_cells(*misses, sensor=sensor)
    listening = incident.four_cells(*misses, sensor=sensor, next={"sensor": "beacon"})
    exact = tb.solve(search_beacon.model())

    assert_allclose(by_cell(looking), exact["wreck"].pmf(np.arange(4)), rtol=1e-9)
    assert_allclose(looking.sensors["beacon"].summary()["works"], exact["beacon"].mean(), rtol=1e-9)
    assert list(looking.ranking.name) == list("BACD")
    assert list(listening.ranking.name) == list("BCDA")
    audible = 0.5 * PRIOR * [0.23**2, 1, 1, 1] / np.exp(exact.log_evidence)
    assert_six_places(by_cell(listening, "success_per_hour"), audible)


def test_an_uncertain_sweep_width_is_shared(incident):
    misses = [("A", {"coverage": 1.5, "sensor": "eyes"})] * 2
    result = incident.four_cells(*misses, sensor=[{"name": "eyes", "sweep_width_cv": 0.5**0.5}])
    belief = result.sensors["eyes"]

    assert_six_places(by_cell(result, "pod_so_far")[0], 0.84)
    assert_six_places(
        by_cell(incident.four_cells(("A", {"coverage": 3})), "pod_so_far")[0], 0.950213
    )
    # The factor is Gamma(2, 2 + 3) if the target is in A, and Gamma(2, 2) if not.
    in_a = 0.4 * 0.16 / (0.4 * 0.16 + 0.6)
    x = np.array([0.3, 1, 2.5])
    expected = in_a * stats.gamma.cdf(x, 2, scale=1 / 5) + (1 - in_a) * stats.gamma.cdf(2 * x, 2)
    assert_six_places(belief.posterior["sweep_width_factor"].cdf(x), expected)
    assert tb.check(belief.idata, belief.posterior).passed


def test_two_doubted_sensors_against_direct_integration(incident):
    sensors = [
        {"name": "voice", "works": 0.6, "sweep_width_cv": 0.5},
        {"name": "dog", "works": 0.9, "sweep_width_cv": 1},
    ]
    coverage = {"voice": np.array([2, 1, 0, 0]), "dog": np.array([1, 0, 3, 0])}
    misses = [
        (cell, {"coverage": int(c), "sensor": name})
        for name, own in coverage.items()
        for cell, c in zip(FOUR, own, strict=True)
    ]
    result = incident.four_cells(*misses, sensor=sensors, next={"sensor": "voice", "hours": 2})

    def voice(weight):
        def integrand(f):
            return stats.gamma.pdf(f, 4, scale=1 / 4) * np.exp(-f * coverage["voice"]) * weight(f)

        return 0.6 * integrate.quad_vec(integrand, 0, np.inf)[0]

    def success(hours):
        return rest @ voice(lambda f: -np.expm1(-f * hours)) / joint.sum()

    rest = PRIOR * (0.1 + 0.9 / (1 + coverage["dog"]))
    joint = rest * (0.4 + voice(np.ones_like))
    summary, hours = result.sensors["voice"].summary(), by_cell(result, "hours")
    assert_six_places(by_cell(result), joint / joint.sum())
    assert_six_places(summary["works"], rest @ voice(np.ones_like) / joint.sum())
    mean = rest @ (0.4 + voice(lambda f: f)) / joint.sum()
    assert_six_places(summary["sweep_width_factor"]["mean"], mean)
    assert_six_places(result.next_pos, success(hours))
    # At the optimum, a last minute is worth the most, and the same, wherever there is searching.
    worth = rest * voice(lambda f: f * np.exp(-f * hours))
    assert_allclose(worth[hours > 0], worth.max(), rtol=1e-5)


@pytest.mark.parametrize(
    ("pace", "total", "hours", "pos"),
    [
        ({}, 3, [1.326943, 1.039261, 0.633796, 0], 0.581656),
        ({"A": 0.5, "C": 2}, 2, [0.713121, 0.762025, 0.524854, 0], 0.409944),
    ],
)
def test_best_spread_of_hours(incident, pace, total, hours, pos):
    result = incident.four_cells(next={"hours": total, "pace": pace})
    assert_six_places(by_cell(result, "hours"), hours)
    assert_six_places(result.next_pos, pos)


@pytest.mark.parametrize("seed", range(5))
def test_no_optimiser_finds_a_better_spread(seed):
    rng = np.random.default_rng(seed)
    mass, rate, shape = rng.dirichlet(np.ones(6)), rng.lognormal(size=6), rng.uniform(1, 9, 6)
    prospects = Prospects(mass, rate, shape)
    rival = optimize.minimize(
        lambda hours: mass @ (1 + rate * hours / shape) ** -shape,
        np.full(6, 0.5),
        bounds=[(0, 3)] * 6,
        constraints={"type": "eq", "fun": lambda hours: hours.sum() - 3},
        tol=1e-14,
    )
    hours = prospects.best_hours(3)
    assert hours.sum() == pytest.approx(3)
    assert prospects.success(hours).sum() == pytest.approx(1 - rival.fun, abs=1e-9)


def test_following_the_ranking_minimises_the_expected_cost(incident):
    pod, cost = np.array([0.2, 0.5, 0.8, 0.9]), np.array([1, 2, 1, 1])
    pace = dict(zip(FOUR, (pod / cost).tolist(), strict=True))
    misses = []
    for _ in range(8):
        best = incident.four_cells(*misses, next={"pace": pace}).ranking.name[1]
        misses.append((best, {"pod": pod["ABCD".index(best)].item()}))
    assert "".join(cell for cell, _ in misses) == "CDABAAAB"

    left, expected_cost = PRIOR.copy(), 0
    for _ in range(400):
        best = Prospects.from_moments(left[None], pod / cost).success_per_hour.argmax()
        expected_cost += left.sum() * cost[best]
        left[best] *= 1 - pod[best]
    assert_six_places(expected_cost, 8.636019)


def test_draws_of_different_sensors_do_not_look_paired(incident):
    sensors = [{"name": name, "sweep_width_cv": 0.5} for name in ("voice", "dog")]
    misses = [("A", {"coverage": 1, "sensor": sensor["name"]}) for sensor in sensors]
    beliefs = incident.four_cells(*misses, sensor=sensors).sensors.values()
    voice, dog = (belief.idata["posterior"] for belief in beliefs)

    assert "not joint" in voice.attrs["comment"]
    factors = [draws["sweep_width_factor"].values.ravel() for draws in (voice, dog)]
    assert abs(stats.spearmanr(*factors).statistic) < 5 / np.sqrt(len(factors[0]))
