"""Count the verdicts of `tb.check` on NUTS runs, against references by importance sampling.

Each run has its own reference, so that the reference's error is as random as the run's.
"""

from collections import Counter

import numpy as np
import nutpie
import pymc as pm
from scipy import special

import tableball as tb
from models import insect_sprays

RUNS = 40
SHIFT = 0.2  # in sds, of the first element of the first variable


def logistic(rng):
    """Return a logistic regression with eight predictors."""
    x = rng.normal(size=(150, 8))
    y = rng.random(len(x)) < special.expit(x @ np.linspace(-1, 1, 8))
    with pm.Model() as model:
        pm.Bernoulli("y", logit_p=x @ pm.Normal("b", 0, 2, shape=8), observed=y)
    return model


def random_intercepts(rng):
    """Return a binomial regression with an intercept for each of twenty groups."""
    successes = rng.binomial(30, special.expit(rng.normal(size=20)))
    with pm.Model() as model:
        effect = pm.Normal("effect", pm.Normal("mu"), pm.HalfNormal("tau"), shape=20)
        pm.Binomial("y", 30, logit_p=effect, observed=successes)
    return model


def verdicts(model):
    """Return the counts for correct runs, and for the same runs with one element shifted."""
    compiled, correct, shifted = nutpie.compile_pymc_model(model), Counter(), Counter()
    for seed in range(RUNS):
        try:
            reference = tb.solve(model, tolerance=0.01, random_seed=seed, progressbar=False)
        except tb.NoExactSolution:
            correct["reference refused"] += 1
            continue
        run = nutpie.sample(compiled, chains=4, cores=1, seed=seed, progress_bar=False)
        draws = {name: run["posterior"][name].values.copy() for name in reference.var_names}
        correct[tb.check(draws, reference, random_seed=seed).verdict] += 1
        first = draws[reference.var_names[0]]
        element = first[..., 0] if first.ndim > 2 else first
        element += SHIFT * element.std()
        shifted[tb.check(draws, reference, random_seed=seed).verdict] += 1
    return dict(correct), dict(shifted)


def main():
    """Print the counts for each model."""
    rng = np.random.default_rng(0)
    models = {
        "insect sprays": insect_sprays.model(),
        "logistic": logistic(rng),
        "random intercepts": random_intercepts(rng),
    }
    for name, model in models.items():
        correct, shifted = verdicts(model)
        print(f"{name}: correct {correct}; shifted by {SHIFT} sd {shifted}", flush=True)


if __name__ == "__main__":
    main()
