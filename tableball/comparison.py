"""Compare models by their exact evidence."""

from collections.abc import Mapping

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

from tableball.inference import solve
from tableball.posterior import Posterior


def compare(
    models: Mapping[str, pm.Model | Posterior], prior: Mapping[str, float] | None = None
) -> pd.DataFrame:
    """Return exact Bayes factors and posterior probabilities for models of the same data.

    A prior that a transform or a Potential's -inf restricts is renormalised first, so that a model
    does not pay for its own constraint.

    Parameters
    ----------
    models : mapping
        Models, or their posteriors, by name.
    prior : mapping, optional
        Each model's prior probability or odds. By default they are equal.

    Returns
    -------
    DataFrame
        A row for each model, the most probable first, with its ``log_evidence``, its
        ``bayes_factor`` against the model with the most evidence, and its ``prior`` and
        ``posterior`` probabilities.

    Raises
    ------
    ValueError
        If a model has an improper prior, or the models observe different data.
    NoExactSolution, NoPosterior
        As for `solve`.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("give at least two models to compare, as a mapping from their names")
    odds = pd.Series(dict.fromkeys(models, 1) if prior is None else prior, dtype=float)
    if set(odds.index) != set(models) or not ((odds >= 0).all() and 0 < odds.sum() < np.inf):
        raise ValueError(f"prior must map each of {list(models)} to a probability, not be {prior}")
    for name, model in models.items():
        if not isinstance(model, pm.Model | Posterior):
            raise TypeError(
                f"{name} is a {type(model).__name__}. Evidence needs the pm.Model or its "
                "Posterior; to compare draws, use az.compare"
            )
    posteriors = {name: m if isinstance(m, Posterior) else solve(m) for name, m in models.items()}
    _check_comparable(posteriors)
    logs = pd.Series({name: _log_evidence(posterior) for name, posterior in posteriors.items()})
    odds = odds[logs.index] / odds.sum()
    with np.errstate(divide="ignore"):
        chances = special.softmax(logs + np.log(odds))
    table = {
        "log_evidence": logs,
        "bayes_factor": np.exp(logs - logs.max()),
        "prior": odds,
        "posterior": chances,
    }
    return pd.DataFrame(table).sort_values(["posterior", "log_evidence"], ascending=False)


def _check_comparable(posteriors: Mapping[str, Posterior]) -> None:
    first, standard = next(iter(posteriors.items()))
    for name, posterior in posteriors.items():
        if flat := [f.name for f in posterior._reading.priors if f.kind == "improper"]:
            raise ValueError(
                f"{name} has an improper prior on {', '.join(flat)}, so its evidence is arbitrary "
                "and it has no Bayes factor. Give it a proper prior"
            )
        if posterior._powers:
            raise ValueError(
                f"{name} is tempered, so its evidence is not the probability of the data. "
                "Solve it with no power"
            )
        digests = posterior._reading.digest, standard._reading.digest
        # Data that enter through a Potential cannot be seen.
        if all(map(np.ndim, digests)) and not np.allclose(*digests, rtol=1e-7, atol=0):
            raise ValueError(
                f"{first} and {name} observe different data, so their evidence cannot be compared"
            )


def _log_evidence(posterior: Posterior) -> float:
    reading = posterior._reading
    whole = (
        all(f.draw or f.basis is not None for f in reading.priors)
        and not reading.snapshot.potentials
    )
    return posterior._solution.log_mass - (0.0 if whole else posterior._prior()._solution.log_mass)
