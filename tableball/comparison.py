"""Compare models by their evidence, which is found by either route."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import chain, pairwise
from math import hypot
from typing import Literal, get_args

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special

from tableball import limits
from tableball.choices import sampling_for
from tableball.errors import NoExactSolution, NoPosterior, reworded
from tableball.expr import algebra as a
from tableball.expr.nodes import Expr
from tableball.expr.terms import expand
from tableball.factors import Factor
from tableball.graph.bambi_terms import BambiModel
from tableball.graph.snapshot import is_model
from tableball.inference import solve
from tableball.integrate.sampling import Sampling
from tableball.posterior import Posterior
from tableball.solving.solution import Solution

Role = Literal["prior", "likelihood"]
DIGEST_TOLERANCE = 1e-7  # the same data may be stored in single precision in one of the models
PRIOR_SEED = 1  # not that of `solve`, so that the errors of a prior and a posterior are independent


def compare(
    models: Mapping[str, pm.Model | BambiModel | Posterior],
    prior: Mapping[str, float] | None = None,
    *,
    potentials: Role | Mapping[str, Role] | None = None,
    tolerance: float | None = limits.DEFAULT_TOLERANCE,
) -> pd.DataFrame:
    """Return Bayes factors and posterior probabilities for models of the same data.

    Each model's prior is renormalised first, so that it does not pay for its own constraints.

    Parameters
    ----------
    models : mapping
        PyMC or Bambi models, or their posteriors, by name.
    prior : mapping, optional
        Each model's prior probability or odds. By default they are equal.
    potentials : {"prior", "likelihood"} or mapping, optional
        What the Potentials are: all of them, or each by its name. One that is part of the prior is
        renormalised with it, and one that is a likelihood counts as it is written. This is
        required for every Potential but a bare constraint, of 0 or -inf, on variables that the
        observed ones depend on. By default that is part of the prior.
    tolerance : float or None
        As for `solve`, for the models that are not solved yet and for renormalising priors. None
        allows only the exact route.

    Returns
    -------
    DataFrame
        A row for each model, the most probable first, with its ``log_evidence``, its
        ``bayes_factor`` against the model with the most evidence, its ``prior`` and ``posterior``
        probabilities, and its ``log_evidence_error``. That is in nats, and is a standard error on
        the importance route.

    Raises
    ------
    ValueError
        If a model has an improper prior, the models observe different data, or `potentials` leaves
        a Potential out.
    NoExactSolution, NoPosterior
        As for `solve`.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise ValueError("give at least two models to compare, as a mapping from their names")
    odds = pd.Series(dict.fromkeys(models, 1) if prior is None else prior, dtype=float)
    if set(odds.index) != set(models) or not ((odds >= 0).all() and 0 < odds.sum() < np.inf):
        raise ValueError(f"prior must map each of {list(models)} to a probability, not be {prior}")
    for name, model in models.items():
        if not (is_model(model) or isinstance(model, Posterior)):
            raise TypeError(
                f"{name} is a {type(model).__name__}. Evidence needs the pm.Model or its "
                "Posterior; to compare draws, use az.compare"
            )
    sampling = sampling_for(tolerance, PRIOR_SEED)
    posteriors = {
        name: model if isinstance(model, Posterior) else solve(model, tolerance=tolerance)
        for name, model in models.items()
    }
    roles = _roles(posteriors, potentials)
    _check_same_data(posteriors, roles)
    found = [_log_evidence(name, each, roles, sampling) for name, each in posteriors.items()]
    logs, errors = (pd.Series(column, list(posteriors)) for column in zip(*found, strict=True))
    odds = odds[logs.index] / odds.sum()
    with np.errstate(divide="ignore"):
        chances = special.softmax(logs + np.log(odds))
    table = {
        "log_evidence": logs,
        "bayes_factor": np.exp(logs - logs.max()),
        "prior": odds,
        "posterior": chances,
        "log_evidence_error": errors,
    }
    return pd.DataFrame(table).sort_values(["posterior", "log_evidence"], ascending=False)


def _potentials_of(posterior: Posterior) -> list[str]:
    return list(posterior.reading.snapshot.potentials)


def _constraints_on_parameters(posterior: Posterior) -> set[str]:
    """Name the Potentials that only rule out values of what the observed variables depend on.

    A constraint on any other variable may well be data, as in "the next one lasted ten years".
    """
    reading = posterior.reading.first or posterior.reading
    parameters = {v for f in reading.likelihoods if f.kind == "observed" for v in f.variables}
    for prior in reversed(reading.priors):
        if prior.variable in parameters:
            parameters |= prior.variables
    return {
        f.name
        for f in reading.likelihoods
        if f.kind == "potential" and f.variables <= parameters and _is_constraint(f.log_density)
    }


def _is_constraint(log_density: Expr) -> bool:
    return all(
        statistic == "condition"
        or a.equals(base, 0)
        or (base.op == "log" and base.args[0].range.binary)
        for _, statistic, base in expand(log_density, log_density.variables, nonlinear=False)
    )


def _roles(
    models: Mapping[str, Posterior], given: Role | Mapping[str, Role] | None
) -> Mapping[str, Role]:
    """Return the role of every Potential, by its name."""
    names = list(dict.fromkeys(name for m in models.values() for name in _potentials_of(m)))
    unclear = {
        n for m in models.values() for n in {*_potentials_of(m)} - _constraints_on_parameters(m)
    }
    if given is None:
        given = {}
    stated = given.values() if isinstance(given, Mapping) else [given]
    if wrong := [role for role in stated if role not in get_args(Role)]:
        raise ValueError(f'a Potential is a "prior" or a "likelihood", not {wrong[0]!r}')
    roles = given if isinstance(given, Mapping) else dict.fromkeys(names, given)
    if unknown := [name for name in roles if name not in names]:
        raise ValueError(f"potentials names {unknown[0]!r}, but the Potentials are {names}")
    if unsaid := [name for name in names if name in unclear and name not in roles]:
        raise ValueError(
            f"the Potentials {unsaid} could be part of the prior, which is renormalised, or of the "
            "likelihood, which is not, and the Bayes factor depends on which. Say so with "
            f'potentials={{"{unsaid[0]}": "prior"}} or "likelihood"; one word alone covers them all'
        )
    return {name: roles.get(name, "prior") for name in names}


def _check_same_data(posteriors: Mapping[str, Posterior], roles: Mapping[str, Role]) -> None:
    # Data that enter through a Potential cannot be seen, so only like is held against like.
    groups = defaultdict(list)
    for name, posterior in posteriors.items():
        unseen = frozenset(p for p in _potentials_of(posterior) if roles[p] == "likelihood")
        groups[unseen].append((name, posterior.reading.digest))
    for (one, digest), (other, next_digest) in chain(*map(pairwise, groups.values())):
        if not np.allclose(digest, next_digest, rtol=DIGEST_TOLERANCE, atol=0):
            raise ValueError(
                f"{one} and {other} observe different data, so their evidence cannot be compared"
            )


def _log_evidence(
    name: str, posterior: Posterior, roles: Mapping[str, Role], sampling: Sampling | None
) -> tuple[float, float]:
    """Return the log of the mass of prior × likelihood over that of the prior, and its error."""
    if posterior.powers:
        raise ValueError(
            f"{name} is tempered, so its evidence is not the probability of the data. "
            "Solve it with no power"
        )
    reading = posterior.reading.first or posterior.reading
    shaping = [f for f in reading.likelihoods if f.kind == "potential" and roles[f.name] == "prior"]
    log_prior_mass, error = _log_prior_mass(name, reading.priors, shaping, sampling)
    return posterior.solution.log_mass - log_prior_mass, hypot(posterior.log_evidence_error, error)


def _log_prior_mass(
    name: str, priors: Sequence[Factor], potentials: Sequence[Factor], sampling: Sampling | None
) -> tuple[float, float]:
    """Return the log of the prior's total mass, and its error."""

    def improper(cause: str) -> ValueError:
        return ValueError(
            f"{name} has an improper prior{cause}, so its evidence is arbitrary and it has no "
            "Bayes factor. Give it a proper prior"
        )

    shaped = {variable for potential in potentials for variable in potential.variables}
    if flat := [f.name for f in priors if f.kind == "improper" and f.variable not in shaped]:
        raise improper(f" on {', '.join(flat)}")
    if not potentials and all(map(_integrates_to_one, priors)):
        return 0.0, 0.0
    try:
        solution = Solution([*priors, *potentials], sampling=sampling)
    except NoPosterior as failure:
        raise improper(f" ({failure})") from None
    except NoExactSolution as refusal:
        raise reworded(refusal, f"the prior of {name} cannot be renormalised: {refusal}") from None
    return solution.log_mass, solution.log_mass_error


def _integrates_to_one(prior: Factor) -> bool:
    """Say whether it does so at every value of its parents."""
    normalised = prior.draw is not None or prior.basis is not None
    return normalised and all(a.equals(condition, 1) for condition in prior.valid)
