"""The reason given for having no closed form is the true one."""

import pymc as pm
import pytensor.tensor as pt
import pytest

from tests.regressions import COUNTS, REGRESSIONS, TIMES, binary, planned


def clipped_probit(eta):
    p = pm.math.invprobit(eta)
    binary(pt.switch(pt.eq(p, 1), 1 - 1e-15, p))


OTHERS = {
    "clipped probit": clipped_probit,
    "softplus link": lambda eta: pm.Poisson("y", pt.softplus(eta), observed=COUNTS),
    "softplus mean": lambda eta: pm.Normal("y", pt.softplus(eta), observed=TIMES),
    "mixture": lambda eta: pm.NormalMixture(
        "y", [0.5, 0.5], pt.stack([eta, -eta], axis=1), observed=TIMES
    ),
}
REASONS = [
    ("logit", "slopes", "through a logit link"),
    ("probit", "slopes", "through a probit link"),
    ("probit by logcdf", "slopes", "through a probit link"),
    ("clipped probit", "slopes", "through a normal CDF"),
    ("cloglog", "slopes", "through a complementary log-log link"),
    ("poisson", "slopes", "as with a log link"),
    ("gamma", "slopes", "as with a log link"),
    ("weibull", "slopes", "as with a log link"),
    ("negative binomial", "slopes", "through a negative binomial likelihood"),
    ("negative binomial", "dispersion", "through a negative binomial likelihood"),
    ("known dispersion", "slopes", "through a negative binomial likelihood"),
    ("ordered logit", "slopes", "through an ordinal logit link"),
    ("ordered logit", "cutpoints", "must be in order"),
    ("ordered probit", "slopes", "through an ordinal probit link"),
    ("categorical", "slopes", "through a softmax"),
    ("multinomial", "slopes", "through a softmax"),
    ("student", "slopes", "through a heavy-tailed density"),
    ("student", "dispersion", "through a heavy-tailed density"),
    ("softplus link", "slopes", "through softplus"),
    ("softplus mean", "slopes", "through softplus, which is not linear"),
    ("mixture", "slopes", "through a mixture"),
]


@pytest.mark.parametrize(("name", "variable", "reason"), REASONS)
def test_a_regression_is_told_its_own_obstacle(name, variable, reason):
    _, plan, _ = planned((REGRESSIONS | OTHERS)[name])
    reasons = {v.name: why for v, why in plan.roles.reasons.items()}
    assert reasons[variable].endswith(reason)
