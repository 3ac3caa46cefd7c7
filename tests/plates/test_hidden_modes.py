"""Groups with several modes are right or refused, and each sign of a hidden mode is needed."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import stats

import tableball as tb
from tableball.integrate.features import FeatureKind
from tableball.plates import hidden_modes
from tests.oracles import rule
from tests.plates import nested

GROUPS = 40  # too many to be cut into pieces
X, LOG_WEIGHTS = rule(-24, 24, panels=4800)


def each(value):
    return np.full(GROUPS, value)


def log_gamma(shape, x):
    """A skewed bump of about unit mass, which has no residual to show."""
    return shape * (x - pt.exp(x) + 1) + np.log(shape / (2 * np.pi)) / 2


# The evidence about an effect whose prior sd is 3, in PyMC and in SciPy.
SEVERAL_MODES = {
    "mirror images": (
        lambda x: pm.Normal("y", x**2, 0.5, observed=each(4.0)),
        lambda x: stats.norm.logpdf(4, x**2, 0.5),
    ),
    "narrow mirror images": (
        lambda x: pm.Normal("y", (x - 1) ** 2, 0.05, observed=each(9.0)),
        lambda x: stats.norm.logpdf(9, (x - 1) ** 2, 0.05),
    ),
    "a cubic": (
        lambda x: pm.Normal("y", x**3 - 9 * x, 0.3, observed=each(2.0)),
        lambda x: stats.norm.logpdf(2, x**3 - 9 * x, 0.3),
    ),
    "outliers that agree": (
        lambda x: pm.Cauchy("y", x, 0.1, observed=np.tile([[0.0], [0.1], [7], [7.05]], GROUPS)),
        lambda x: stats.cauchy.logpdf(np.c_[[0.0, 0.1, 7, 7.05]], x, 0.1).sum(axis=0),
    ),
    "a narrow outlier": (
        lambda x: [
            pm.Normal("near", x, 0.2, observed=each(0.0)),
            pm.StudentT("y", nu=30, mu=x, sigma=0.0015, observed=each(4.0)),
        ],
        lambda x: stats.norm.logpdf(x, 0, 0.2) + stats.t.logpdf(4, 30, x, 0.0015),
    ),
    "a far spike": (
        lambda x: pm.NormalMixture(
            "y", [0.5, 0.5], x[:, None] - np.array([0, 6.3]), [1, 0.01], observed=each(0.0)
        ),
        lambda x: np.logaddexp(stats.norm.logpdf(x), stats.norm.logpdf(x, 6.3, 0.01)) - np.log(2),
    ),
    "a skewed spike": (
        lambda x: pm.Potential("y", pt.logaddexp(-(x**2) / 2, log_gamma(1e4, x - 4.5))),
        lambda x: np.logaddexp(
            -(x**2) / 2, 1e4 * (x - 3.5 - np.exp(x - 4.5)) + np.log(1e4 / (2 * np.pi)) / 2
        ),
    ),
    "a bump": (
        lambda x: pm.Potential("y", 6 * pt.exp(-(((x - 4.1) / 0.02) ** 2))),
        lambda x: 6 * np.exp(-(((x - 4.1) / 0.02) ** 2)),
    ),
}


def solved(observe):
    with pm.Model():
        observe(pm.Normal("x", 0, 3, shape=GROUPS))
        return tb.solve()


def truth_of(log_likelihood):
    prior = stats.norm.logpdf(X, 0, 3) + LOG_WEIGHTS
    return nested.Nested(0.0, prior, log_likelihood(X)[None], GROUPS)


@pytest.mark.parametrize("name", SEVERAL_MODES)
def test_every_mode_is_counted(name):
    observe, log_likelihood = SEVERAL_MODES[name]
    posterior = solved(observe)
    nested.assert_matches(posterior, truth_of(log_likelihood), {}, {"x": X})
    assert "scanned for other modes" in posterior.explain()


def without_feature(monkeypatch, kind):
    features_in = hidden_modes.features_in
    monkeypatch.setattr(
        hidden_modes,
        "features_in",
        lambda *args: {k: x for k, x in features_in(*args).items() if k is not kind},
    )


@pytest.mark.parametrize(
    ("name", "sign"),
    [
        ("narrow mirror images", "sharp peak"),
        ("a bump", FeatureKind.RESIDUAL),
        ("a narrow outlier", FeatureKind.OUTLIER),
        ("a skewed spike", FeatureKind.COMPONENT),
    ],
)
def test_a_mode_is_missed_without_its_sign(name, sign, monkeypatch):
    if sign == "sharp peak":
        monkeypatch.setattr(hidden_modes, "MAX_BEND", np.inf)
    else:
        without_feature(monkeypatch, sign)
    observe, log_likelihood = SEVERAL_MODES[name]
    posterior = solved(observe)
    missed = truth_of(log_likelihood).log_evidence - posterior.log_evidence
    assert missed > 100 * posterior.log_evidence_error


@pytest.mark.parametrize(
    ("log_density", "cause"),
    [
        (lambda x: 5 * pt.sin(3 * x), "is periodic in x"),
        (lambda x: 5.0 * (abs(x - 2.01) < 0.01), "jumps with x"),
        (lambda x: pt.maximum(0, 5 - 500 * abs(x - 2.01)), "has kinks in x"),
    ],
)
def test_what_no_rule_could_follow_is_refused(log_density, cause):
    with pytest.raises(tb.NoExactSolution, match=cause):
        solved(lambda x: pm.Potential("y", log_density(x)))
