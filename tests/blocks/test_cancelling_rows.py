"""A centred scale that may be zero, against the marginal normal density on a fine grid."""

import numpy as np
import pymc as pm
import pytest
from scipy import special

import tableball as tb
from tableball.blocks.gaussian import eigenbasis

LOG_SCALES = np.linspace(-40, 4, 2001)


@pytest.mark.parametrize(("rows", "offset"), [(30, 100), (30, 1e5), (8, 2000)])
def test_no_true_scatter_round_a_line_far_from_zero(rows, offset):
    x, y = np.random.default_rng(0).normal(size=(2, rows))
    with pm.Model():
        line = pm.Normal("a", 0, 10) + pm.Normal("b", 0, 10) * (x + offset)
        truth = pm.Normal("truth", line, pm.Exponential("scatter", 2.5), shape=rows)
        pm.Normal("y", truth, 2, observed=10 + y)
        post = tb.solve()

    scatter = np.exp(LOG_SCALES)
    axes, sizes, _ = np.linalg.svd(10 * np.c_[np.ones(rows), x + offset])
    noise = 4 + scatter[:, None] ** 2
    variances, scores = np.r_[sizes**2, np.zeros(rows - 2)] + noise, axes.T @ (10 + y)
    logs = -(np.log(2 * np.pi * variances) + scores**2 / variances).sum(axis=1) / 2
    logs += np.log(2.5 * scatter) - 2.5 * scatter
    weights = special.softmax(logs)
    evidence = special.logsumexp(logs) + np.log(LOG_SCALES[1] - LOG_SCALES[0])
    assert post.log_evidence == pytest.approx(evidence, abs=1e-6)
    assert post["scatter"].mean() == pytest.approx(weights @ scatter, rel=1e-6)
    fitted = 10 + y - 4 * axes @ (weights @ (scores / variances))
    np.testing.assert_allclose(post["truth"].mean(), fitted, atol=1e-6)


def test_rows_that_cancel_because_an_unknown_is_free_are_still_improper():
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    with pm.Model():
        line = pm.Flat("a") * x + pm.Flat("b") * (x / 3)
        pm.Normal("y", pm.Normal("truth", line, pm.Exponential("scatter", 1)), 2, observed=y)
        with pytest.raises(tb.NoPosterior):
            tb.solve()


@pytest.mark.parametrize("fewest_diagonalised", [12, 100])
def test_a_standardised_effect_is_as_in_the_non_centred_model(fewest_diagonalised, monkeypatch):
    monkeypatch.setattr(eigenbasis, "FEWEST_DIAGONALISED", fewest_diagonalised)
    x, y = np.random.default_rng(0).normal(size=(2, 30))
    found = []
    for is_centred in (True, False):
        with pm.Model():
            scale, line = pm.Gamma("scale", 0.7, 1), pm.Normal("a") + pm.Normal("b") * (x + 100)
            if is_centred:
                effect = pm.Normal("effect", line, scale)
                pm.Deterministic("z", (effect - line) / scale)
            else:
                effect = line + scale * pm.Normal("z", shape=30)
            pm.Normal("y", effect, 2, observed=10 + y)
            z = tb.solve()["z"]
            found.append([z.mean(), z.std()])
    np.testing.assert_allclose(*found, atol=1e-6)


@pytest.mark.parametrize("rows", [20, 1_000, 20_000])
@pytest.mark.parametrize("is_noise_known", [True, False])
def test_data_far_from_zero_state_their_rounding(rows, is_noise_known):
    def solved(origin):
        with pm.Model():
            noise = 0.01 if is_noise_known else pm.HalfNormal("noise")
            pm.Normal("y", pm.Normal("mu", origin, 10), noise, observed=offsets + origin)
            return tb.solve()

    far = 1e9
    offsets = np.random.default_rng(0).normal(far, 0.01, rows) - far  # so both shifts are exact
    post, centred = solved(far), solved(0.0)
    assert centred.numerical_error < 1e-6
    assert abs(post.log_evidence - centred.log_evidence) < post.log_evidence_error < 0.1
    gap = abs(post["mu"].mean() - far - centred["mu"].mean()) / centred["mu"].std()
    assert gap < post.numerical_error


def test_data_far_from_zero_state_their_rounding_in_a_plate():
    def solved(origin):
        with pm.Model():
            noise = pm.LogNormal("noise", pm.Normal("typical", -4.5, 0.5), 0.3, shape=12)
            pm.Normal("y", pm.Normal("mu", origin, 1, shape=12), noise, observed=offsets + origin)
            return tb.solve()

    far = 1e9
    offsets = np.random.default_rng(0).normal(far, 0.01, (6, 12)) - far
    post, centred = solved(far), solved(0.0)
    assert "as a plate" in post.explain()
    assert centred.numerical_error < 1e-6
    assert abs(post.log_evidence - centred.log_evidence) < post.log_evidence_error < 0.1
