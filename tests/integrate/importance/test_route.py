"""Whole models on the importance route, against closed forms and nested quadrature."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import special, stats

import tableball as tb
from tableball.integrate.importance import surrogate
from tests.oracles import draws_of, rule

TOLERANCE = 0.02
ROTATION = stats.ortho_group.rvs(6, random_state=0)
SHARES = np.array([0.05, 0.5, 0.95])


def assert_close(posterior, name, truth):
    """Hold a marginal to a SciPy distribution, within four stated errors."""
    marginal, allowed = posterior[name], 4 * posterior.numerical_error * truth.std()
    shares = SHARES.reshape(-1, *[1] * len(marginal.shape))
    np.testing.assert_array_less(np.abs(marginal.mean() - truth.mean()), allowed)
    np.testing.assert_array_less(np.abs(marginal.std() - truth.std()), allowed)
    assert (np.abs(marginal.ppf(shares) - truth.ppf(shares)) < allowed).all()


@pytest.fixture(scope="module")
def skewed():
    """A probit with one row along each rotated axis, which makes a product of skew normals."""
    with pm.Model() as model:
        along = pm.Deterministic("along", ROTATION @ pm.Normal("b", shape=6))
        pm.Bernoulli("y", pm.math.invprobit(2 * along), observed=np.ones(6, int))
        pm.Deterministic("positive", along[0] > 0)
        pm.Deterministic("clipped", pt.maximum(along[0], 0))
        pm.Normal("new", along[1] + pm.Normal("apart", 3, 0.5), 1)
    return model, tb.solve(model, tolerance=TOLERANCE)


def test_marginals_evidence_and_draws(skewed):
    _, posterior = skewed
    truth = stats.skewnorm(2)
    assert posterior.route == "importance"
    assert 0 < posterior.numerical_error <= TOLERANCE
    assert abs(posterior.log_evidence - 6 * np.log(0.5)) < 4 * posterior.log_evidence_error
    assert_close(posterior, "along", truth)
    x = truth.ppf(SHARES)[:, None]
    # A density at the 5% point is a count of the 6% of the points that lie round it.
    effective = (0.5 / posterior["along"].distribution.accuracy(np.arange(6))) ** 2
    assert (
        np.abs(posterior["along"].pdf(x) / truth.pdf(x) - 1) < 4 / np.sqrt(0.06 * effective)
    ).all()
    np.testing.assert_allclose(posterior["along"].entropy(), truth.entropy(), atol=0.02)
    assert stats.kstest(draws_of(posterior, 5000)["along"].ravel(), truth.cdf).pvalue > 0.001


def test_a_cdf_rises_and_never_reaches_its_limits(skewed):
    marginal, x = skewed[1]["along"], np.linspace(-6, 9, 400)[:, None]
    assert (np.diff(marginal.cdf(x), axis=0) >= 0).all()
    assert (marginal.cdf(x) > 0).all()
    assert (marginal.sf(x) > 0).all()
    np.testing.assert_allclose(marginal.cdf(marginal.ppf(1e-7)), 1e-7)


def test_events_atoms_and_predictions(skewed):
    posterior, truth = skewed[1], stats.skewnorm(2)
    assert posterior["positive"].pmf(1) == pytest.approx(truth.sf(0), abs=0.01)
    assert posterior["clipped"].cdf([-1e-9, 0]) == pytest.approx([0, truth.cdf(0)], abs=0.01)
    # A skew normal plus a normal is a skew normal.
    scale, lean = np.sqrt(1 + 0.25 + 1), 2 / np.sqrt(5)
    assert_close(posterior, "new", stats.skewnorm(lean / np.sqrt(scale**2 - lean**2), 3, scale))


def test_a_solve_repeats_and_no_query_changes_another(skewed):
    model, posterior = skewed
    again = tb.solve(model, tolerance=TOLERANCE)
    assert again["new"].median() == posterior["new"].median()
    assert tb.solve(model, tolerance=TOLERANCE, random_seed=1).log_evidence != again.log_evidence


def test_it_combines_with_a_gaussian_block_and_a_table():
    y = np.array([0.5, -1.2, 2.0, 0.1, 1.4, -0.7])
    with pm.Model():
        along = ROTATION @ pm.Normal("b", shape=6)
        pm.Bernoulli("hit", pm.math.invprobit(along), observed=np.ones(6, int))
        pm.Normal("y", pm.Normal("x", along, 1), 1, observed=y)
        pm.Normal("w", along + pm.Bernoulli("z", 0.3, shape=6), 2, observed=y[::-1])
        posterior = tb.solve(tolerance=TOLERANCE)
    t, log_weights = rule(-8, 8)
    logs = log_weights + stats.norm.logpdf(t) + stats.norm.logcdf(t)
    logs = logs + stats.norm.logpdf(y[:, None], t, np.sqrt(2))
    logs = np.array(
        [
            np.log(p) + logs + stats.norm.logpdf(y[::-1, None], t + z, 2)
            for z, p in enumerate([0.7, 0.3])
        ]
    )
    masses = special.logsumexp(logs, axis=(0, 2))
    weights = np.exp(logs - masses[:, None])
    assert abs(posterior.log_evidence - masses.sum()) < 4 * posterior.log_evidence_error
    np.testing.assert_allclose(posterior["z"].mean(), weights[1].sum(axis=1), atol=0.005)
    np.testing.assert_allclose(posterior["x"].mean(), (weights.sum(0) @ t + y) / 2, atol=0.02)
    below = (weights.sum(0) * stats.norm.cdf(0, (t + y[:, None]) / 2, np.sqrt(0.5))).sum(axis=1)
    np.testing.assert_allclose(posterior["x"].cdf(0), below, atol=0.008)
    assert "x: Normal given b, linear-Gaussian" in posterior.explain()


@pytest.mark.usefixtures("no_plates")
@pytest.mark.parametrize("centred", [True, False])
def test_a_latent_field_in_either_spelling(centred):
    counts = np.array([4, 9, 2, 7, 5, 12, 6, 3, 8, 6])
    with pm.Model():
        sd = pm.HalfNormal("sd", 1)
        effect = pm.Normal("a", 0, sd, shape=10) if centred else sd * pm.Normal("z", shape=10)
        rate = 6 * pt.exp(pm.Deterministic("effect", effect))
        pm.Poisson("y", rate[np.arange(10)[::-1]], observed=counts[::-1])
        posterior = tb.solve(tolerance=TOLERANCE)
    (sds, log_outer), (z, log_inner) = rule(0, 4), rule(-8, 8, panels=40)
    effects = sds[:, None] * z
    logs = stats.poisson.logpmf(counts[:, None, None], 6 * np.exp(effects))
    logs = logs + stats.norm.logpdf(z) + log_inner
    log_joint = special.logsumexp(logs, axis=-1).sum(0) + stats.halfnorm.logpdf(sds) + log_outer
    weights = special.softmax(log_joint)
    assert "latent Gaussian field" in str(posterior.plan)
    assert (
        abs(posterior.log_evidence - special.logsumexp(log_joint))
        < 4 * posterior.log_evidence_error
    )
    means = {"sd": weights @ sds, "effect": (special.softmax(logs, -1) * effects).sum(-1) @ weights}
    for name, mean in means.items():
        allowed = 4 * posterior.numerical_error * posterior[name].std()
        np.testing.assert_array_less(np.abs(posterior[name].mean() - mean), allowed)


@pytest.mark.usefixtures("no_plates")
@pytest.mark.parametrize("seed", range(3))
def test_a_few_groups_whose_effects_have_one_long_tail(seed):
    hits, trials = np.array([[8, 10, 7, 4, 8, 4, 4, 14], [23, 10, 17, 22, 23, 22, 20, 23]])
    with pm.Model():
        effects = pm.Normal("effects", 0, pm.HalfNormal("sd"), shape=8)
        pm.Binomial("y", trials, logit_p=effects, observed=hits)
        posterior = tb.solve(tolerance=0.03, random_seed=seed)
    (sds, log_outer), (z, log_inner) = rule(0, 6), rule(-8, 8, panels=40)
    chances = special.expit(sds[:, None] * z)
    logs = stats.binom.logpmf(hits[:, None, None], trials[:, None, None], chances)
    by_sd = special.logsumexp(logs + stats.norm.logpdf(z) + log_inner, axis=-1).sum(0)
    truth = special.logsumexp(by_sd + stats.halfnorm.logpdf(sds) + log_outer)
    assert abs(posterior.log_evidence - truth) < 4 * posterior.log_evidence_error


@pytest.fixture(scope="module")
def rising_walk():
    """Eight successes on a random walk, with the truth by a forward and a backward pass."""
    with pm.Model() as model:
        walk = pm.Deterministic("walk", pm.Normal("b", shape=8).cumsum())
        pm.Bernoulli("y", logit_p=walk, observed=np.ones(8))
    x, spacing = np.linspace(-12, 24, 1801, retstep=True)
    step = stats.norm.pdf(x[:, None], x) * spacing * special.expit(x)  # from a row to a column
    forward, backward = [stats.norm.pdf(x) * spacing * special.expit(x)], [np.ones(len(x))]
    for _ in range(7):
        forward.append(forward[-1] @ step)
        backward.insert(0, step @ backward[0])
    evidence = forward[-1].sum()
    weights = np.array(forward) * backward / evidence
    mean = weights @ x
    quantiles = np.transpose([np.interp(SHARES, row.cumsum() - row / 2, x) for row in weights])
    return model, np.log(evidence), mean, np.sqrt(weights @ x**2 - mean**2), quantiles


@pytest.mark.parametrize("seed", range(20))
def test_a_tail_that_the_pilots_are_too_small_to_see(rising_walk, seed):
    model, log_evidence, mean, sd, quantiles = rising_walk
    posterior = tb.solve(model, tolerance=0.01, random_seed=seed)
    walk, allowed = posterior["walk"], 4 * posterior.numerical_error * sd
    assert abs(posterior.log_evidence - log_evidence) < 4 * posterior.log_evidence_error
    np.testing.assert_array_less(np.abs(walk.mean() - mean), allowed)
    np.testing.assert_array_less(np.abs(walk.std() - sd), allowed)
    assert (np.abs(walk.ppf(SHARES[:, None]) - quantiles) < allowed).all()


def test_kinks_at_the_mode():
    with pm.Model():
        along = pm.Deterministic("along", ROTATION @ pm.Flat("b", shape=6))
        pm.Laplace("y", along, 0.3, observed=np.arange(6.0))
        posterior = tb.solve(tolerance=TOLERANCE)
    assert_close(posterior, "along", stats.laplace(np.arange(6.0), np.full(6, 0.3)))


@pytest.mark.parametrize(("trials", "is_replaced"), [(10**7, True), (100, False)])
def test_a_normal_stands_in_for_a_costly_density_only_if_it_is_as_good(
    trials, is_replaced, monkeypatch
):
    monkeypatch.setattr(surrogate, "COSTLY", 0)
    hits = np.full(6, trials // 5)
    with pm.Model():
        along = pm.Deterministic("along", ROTATION @ pm.Flat("b", shape=6))
        pm.Binomial("y", trials, logit_p=along, observed=hits)
        posterior = tb.solve(tolerance=TOLERANCE)
    assert (posterior.solution.parts[0].measure.bias > 0) == is_replaced
    sd = np.sqrt(special.polygamma(1, hits) + special.polygamma(1, trials - hits))
    quantiles = special.logit(stats.beta(hits, trials - hits).ppf(SHARES[:, None]))
    misses = np.abs(posterior["along"].ppf(SHARES[:, None]) - quantiles) / sd
    assert misses.max() < 4 * posterior.numerical_error <= 4 * TOLERANCE


def two_signs():
    pm.Normal(
        "y", (ROTATION @ pm.Normal("b", shape=6)) ** [2, 1, 1, 1, 1, 1], 0.2, observed=np.full(6, 2)
    )


def outliers_agree():
    """Half of the readings of one effect lie far out in its prior, and make a lesser mode."""
    along = ROTATION @ pm.Normal("b", 0, 7, shape=6)
    pm.StudentT("y", nu=4, mu=along[0], sigma=1, observed=[0.3, -0.2, 0.1, 17.9, 18.0, 18.2])


def spike_along_one_axis():
    """No climb feels the narrow component, though it holds much of the mass."""
    b = pm.Normal("b", 0, 3, shape=6)
    pm.Bernoulli("y", logit_p=ROTATION @ b, observed=np.ones(6))
    pm.NormalMixture("reading", [0.5, 0.5], b[0] - np.array([0, 2]), [5, 1e-5], observed=0)


def periodic():
    b = ROTATION @ pm.Normal("b", shape=6)
    pm.Normal("y", pt.sin(20 * b), 0.2, observed=np.zeros(6))


def heavy_tailed():
    b = pm.Cauchy("b", 0, 1, shape=6)  # the data say only that their sum is not far below zero
    pm.Bernoulli("y", logit_p=b.sum(), observed=1)


@pytest.mark.parametrize(
    ("build", "cause"),
    [
        (two_signs, "starts disagree"),
        (outliers_agree, "starts disagree"),
        (spike_along_one_axis, "starts disagree"),
        (periodic, "periodic"),
        (heavy_tailed, "too heavy"),
    ],
)
def test_what_it_cannot_vouch_for_is_refused(build, cause):
    with pm.Model(), pytest.raises(tb.NoExactSolution, match=cause):  # noqa: PT012
        build()
        tb.solve(tolerance=TOLERANCE)


def test_separation_under_flat_priors_gets_no_answer():
    x = np.random.default_rng(0).normal(size=(40, 6))
    with pm.Model():
        pm.Bernoulli("y", logit_p=x @ pm.Flat("b", shape=6), observed=x[:, 0] > 0)
        with pytest.raises((tb.NoExactSolution, tb.NoPosterior)):
            tb.solve(tolerance=TOLERANCE)


def test_a_tolerance_that_is_out_of_reach_is_refused_before_the_work(skewed):
    with pytest.raises(tb.NoExactSolution, match="budget") as raised:
        tb.solve(skewed[0], tolerance=1e-6)
    assert raised.value.kind == "over budget"


def test_a_large_dense_block_is_refused_before_the_work():
    x = np.random.default_rng(0).normal(size=(200, 150))
    with pm.Model():
        b = pm.Normal("b", 0, pm.HalfNormal("scales", shape=5)[np.arange(150) % 5])
        pm.Normal("y", x @ b, observed=x[:, 0])
        assert tb.plan(tolerance=0.01).refusal.kind == "over budget"
        assert tb.plan(tolerance=0.1).refusal is None


@pytest.mark.usefixtures("no_plates")
def test_a_dear_search_for_modes_is_refused_before_the_work():
    answers = np.random.default_rng(0).integers(2, size=(120, 30))
    with pm.Model():
        gaps = pm.Normal("ability", shape=(120, 1)) - pm.Normal("difficulty", shape=30)
        pm.Bernoulli("y", logit_p=pm.LogNormal("slope", shape=30) * gaps, observed=answers)
        with pytest.raises(tb.NoExactSolution, match="search for other modes"):
            tb.solve(tolerance=TOLERANCE)


def test_a_likelihood_that_levels_off_under_a_flat_prior_is_improper():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(300, 5))
    y = rng.random(300) < special.expit(x @ np.full(5, 0.5))
    with pm.Model():
        pm.Bernoulli("y", 0.02 + 0.96 * pt.sigmoid(x @ pm.Flat("b", shape=5)), observed=y)
        with pytest.raises(tb.NoExactSolution, match="improper"):
            tb.solve(tolerance=TOLERANCE)


@pytest.mark.parametrize("size", [6, 20])  # climbed by Newton's method, and by BFGS
@pytest.mark.parametrize("rate", [1e5, 1e7])
def test_counts_so_large_that_the_first_step_overshoots(size, rate):
    counts = np.random.default_rng(0).poisson(rate, size)
    with pm.Model():
        logs = pm.Flat("logs", shape=size)
        pm.Poisson("y", pt.exp(logs), observed=counts)
        pm.Normal("link", logs.sum(), 1e6, observed=0)  # joins them, and all but changes nothing
        posterior = tb.solve(tolerance=TOLERANCE)
    assert posterior.route == "importance"
    assert_close(posterior, "logs", stats.loggamma(counts))
