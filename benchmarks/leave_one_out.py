"""Time `Posterior.loo` on 5,000 invented rows, beside the solve that it starts from."""

import time

import numpy as np
import pymc as pm
from scipy.special import expit

import tableball as tb

ROWS = 5_000


def regression(rng):
    """Add a linear regression to the model."""
    x = rng.normal(size=(ROWS, 10))
    y = x.sum(1) + rng.normal(size=ROWS)
    pm.Normal("y", x @ pm.Normal("b", shape=10), pm.HalfNormal("sigma"), observed=y)


def logistic(rng, columns):
    """Add a logistic regression to the model."""
    x = rng.normal(size=(ROWS, columns))
    y = rng.random(ROWS) < expit(x.sum(1) / 2)
    pm.Bernoulli("y", logit_p=x @ pm.Normal("b", shape=columns), observed=y)


def effects(rng, groups):
    """Return each row's true effect, and the model's."""
    group = np.arange(ROWS) % groups
    effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("tau"), shape=groups)
    return rng.normal(size=groups)[group], effect[group]


def normal_hierarchy(rng, groups):
    """Add normal rows with an effect for each group to the model."""
    true, effect = effects(rng, groups)
    pm.Normal("y", effect, pm.HalfNormal("sigma"), observed=rng.normal(true))


def binomial_hierarchy(rng, groups):
    """Add binomial rows with an effect for each group to the model."""
    true, effect = effects(rng, groups)
    pm.Binomial("y", 20, logit_p=effect, observed=rng.binomial(20, expit(true)))


CASES = [
    ("linear regression, 10 coefficients", regression, (), None),
    ("logistic regression, 3 coefficients", logistic, (3,), None),
    ("logistic regression, 10 coefficients", logistic, (10,), 0.01),
    ("normal hierarchy, 500 groups", normal_hierarchy, (500,), None),
    ("binomial hierarchy, 5,000 groups", binomial_hierarchy, (ROWS,), None),
    ("binomial hierarchy, 500 groups", binomial_hierarchy, (500,), None),
    ("binomial hierarchy, 500 groups", binomial_hierarchy, (500,), 0.01),
]


def main():
    """Print a table of CPU seconds."""
    print("| model | route | `solve` | `loo` | rows solved again |\n|---|---|---|---|---|")
    for name, build, arguments, tolerance in CASES:
        with pm.Model():
            build(np.random.default_rng(0), *arguments)
            start = time.process_time()
            post = tb.solve(tolerance=tolerance)
        solved = time.process_time()
        again = int(post.loo().solved_again.sum())
        seconds = f"{solved - start:.1f} | {time.process_time() - solved:.1f}"
        print(f"| {name} | {post.route} | {seconds} | {again} |", flush=True)


if __name__ == "__main__":
    main()
