"""Prior × likelihood = posterior, against the formulas for each."""

import numpy as np
import pymc as pm
import pytest
from matplotlib.text import Text
from numpy.testing import assert_allclose
from scipy import special, stats

import tableball as tb
from models import diagnosis
from tableball.plots import multiplication_table, plot_multiplication


def curves(plot, name, **selection):
    lines = plot.get_target(name, selection).lines
    return lines[0].get_xdata(), *(line.get_ydata() for line in lines)


def assert_proportional(drawn, truth, tolerance):
    known = np.isfinite(drawn)
    expected = truth[known] * drawn[known].sum() / truth[known].sum()
    assert known.sum() > 50
    assert_allclose(drawn[known], expected, atol=tolerance * expected.max())


def test_the_three_curves_are_true_even_where_prior_and_data_conflict():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), 1, observed=12)
    x, prior, likelihood, posterior = curves(plot_multiplication(model), "x")
    assert_allclose(prior, stats.norm.pdf(x), atol=1e-3)
    assert_allclose(posterior, stats.norm(6, np.sqrt(0.5)).pdf(x), atol=1e-3)
    assert_allclose(likelihood, stats.norm(12).pdf(x), atol=5e-3)
    assert x[0] < -2 < 14 < x[-1]


def test_the_other_variables_are_averaged_over_their_prior():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x", shape=2).sum(), 1, observed=2)
    plot = plot_multiplication(model, coords={"x_dim_0": [1]})
    x, _, likelihood, _ = curves(plot, "x", x_dim_0=1)
    assert_proportional(likelihood, stats.norm(2, np.sqrt(2)).pdf(x), 1e-3)


def test_the_likelihood_stops_where_quadrature_loses_its_digits():
    with pm.Model() as model:
        pm.StudentT("y", nu=3, mu=pm.Normal("x"), sigma=1, observed=[2, 3])
    x, _, likelihood, _ = curves(plot_multiplication(model), "x")
    assert_proportional(likelihood, stats.t(3, 2).pdf(x) * stats.t(3, 3).pdf(x), 1e-3)
    assert np.isnan(likelihood[-1])


def test_the_importance_route_is_drawn_and_named():
    """With a standard normal prior, the sum of the five others has a variance of 5."""
    with pm.Model() as model:
        b = pm.Normal("b", shape=6)
        pm.Bernoulli("y", pm.math.invprobit(b.sum()), observed=1)
    posterior = tb.solve(model, tolerance=0.01)
    assert posterior.route == "importance"
    plot = plot_multiplication(posterior, coords={"b_dim_0": [0]})
    x, _, likelihood, _ = curves(plot, "b", b_dim_0=0)
    assert_proportional(likelihood, special.ndtr(x / np.sqrt(6)), 0.15)
    texts = " ".join(text.get_text() for text in plot.get_viz("figure").findobj(Text))
    assert "importance" in texts
    assert "exact" not in texts


def test_a_discrete_variable_has_bars_and_a_table():
    model, chances = diagnosis.model(("blood test",)), np.array(diagnosis.LIKELIHOOD["blood test"])
    product = diagnosis.PRIOR * chances
    table = multiplication_table(model, "disease")
    assert list(table.index) == diagnosis.DISEASES
    assert_allclose(table.T, [diagnosis.PRIOR, chances, product, product / product.sum()])

    axes = plot_multiplication(model).get_target("disease", {})
    heights = [[bar.get_height() for bar in bars] for bars in axes.containers]
    assert_allclose(heights, [diagnosis.PRIOR, chances / chances.sum(), product / product.sum()])


def test_a_table_of_several_elements_and_a_state_that_is_ruled_out():
    with pm.Model() as model:
        k = pm.Categorical("k", [0.5, 0, 0.5], shape=2)
        pm.Normal("y", k, 1, observed=[0, 3])
    table = multiplication_table(model, "k")
    other = stats.norm([0, 2]).pdf(0).mean()
    expected = other * stats.norm([0, np.nan, 2]).pdf(3)
    assert_allclose(table.loc["k[1]", "likelihood"], expected)
    plot_multiplication(model).get_viz("figure").canvas.draw()


def test_likelihoods_beyond_floating_point_are_relative():
    with pm.Model() as model:
        pm.Normal("y", 0.01 * pm.Bernoulli("k", 0.5), 1, observed=np.ones(1000))
    likelihood = multiplication_table(model, "k")["relative likelihood"]
    assert np.log(likelihood[1] / likelihood[0]) == pytest.approx(500 * (1 - 0.99**2))


def test_bad_input_says_what_to_give_instead():
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("x"), 1, observed=1)
        pm.Deterministic("half", pm.Binomial("k", 4, 0.5) / 2)
    with pm.Model() as flat:
        pm.Normal("y", pm.Flat("x"), 1, observed=1)
    with pytest.raises(ValueError, match="improper prior"):
        plot_multiplication(flat)
    with pytest.raises(ValueError, match=r"continuous.*plot_multiplication"):
        multiplication_table(model, "x")
    with pytest.raises(ValueError, match="whole steps"):
        multiplication_table(model, "half")
    with pytest.raises(TypeError, match="Give the model"):
        plot_multiplication(tb.solve(model).sample(10))
