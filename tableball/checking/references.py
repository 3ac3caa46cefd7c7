"""Give a model, a Posterior and a mapping of SciPy distributions one interface."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np
import xarray as xr
from scipy import stats

from tableball import limits
from tableball.checking.densities import Arrays, DirichletDensity, EllipticalDensity, JointDensity
from tableball.errors import Refusal, attempt

# SciPy does not export the classes of its frozen distributions.
DIRICHLET = type(stats.dirichlet([1, 1]))
MULTIVARIATE_NORMAL = type(stats.multivariate_normal())
MULTIVARIATE_T = type(stats.multivariate_t())
# A reference is sampled no more coarsely than by default, nor more finely than this. Its error is
# allowed for in any case, so a finer one would only add power to runs that have plenty.
FINEST_TOLERANCE = 0.003
DESCRIPTIONS = {
    "exact": "the exact posterior",
    "importance": "the posterior by importance sampling",
}


class ScipyMarginal:
    """A SciPy distribution, old style or new, with the interface of a `Marginal`."""

    labels = None
    dims = ()

    def __init__(self, name: str, distribution: Any) -> None:
        distribution = _univariate(distribution)
        if hasattr(distribution, "icdf"):
            self.ppf, self.sf = distribution.icdf, distribution.ccdf
            self.std = distribution.standard_deviation
            ancestors = {cls.__name__ for cls in type(distribution).__mro__}
            self.discrete = "DiscreteDistribution" in ancestors
        elif hasattr(distribution, "ppf"):
            self.ppf, self.sf, self.std = distribution.ppf, distribution.sf, distribution.std
            self.discrete = hasattr(distribution, "pmf")
        else:
            raise TypeError(
                f"The reference for {name!r} is a {type(distribution).__name__}. Give a frozen "
                "SciPy distribution: univariate, dirichlet, multivariate_normal or multivariate_t."
            )
        self.cdf, self.mean = distribution.cdf, distribution.mean
        self.support = distribution.support
        if self.discrete:
            self.pmf = distribution.pmf
        else:
            self.pdf, self.logpdf = distribution.pdf, distribution.logpdf
        median = self.ppf(0.5)
        if np.isnan(median).any():
            raise ValueError(f"The reference for {name!r} has invalid parameters.")
        self.shape = np.shape(median)


def _univariate(distribution: Any) -> Any:
    """Return the marginals of a multivariate distribution, and any other as it is."""
    if isinstance(distribution, DIRICHLET):
        return stats.beta(distribution.alpha, distribution.alpha.sum() - distribution.alpha)
    if isinstance(distribution, MULTIVARIATE_NORMAL):
        return stats.norm(distribution.mean, np.sqrt(np.diag(distribution.cov)))
    if isinstance(distribution, MULTIVARIATE_T):
        return stats.t(distribution.df, distribution.loc, np.sqrt(np.diag(distribution.shape)))
    return distribution


@dataclass(frozen=True)
class Joint:
    """Variables whose joint distribution is known.

    `sample` takes a size and a generator.
    """

    names: Sequence[str]
    sample: Callable[[int, np.random.Generator], Arrays]
    density: JointDensity


@dataclass(frozen=True)
class Reference:
    """The truth. A variable's marginal is None where it can be drawn from but not evaluated.

    `bias` is the tolerance of importance sampling, and 0 on the exact route. It is also about the
    most by which the frequency of an event among the reference's draws can be off. `route`
    is a Posterior's, or "run" for a trusted run. Only a run has a `doubt`, a sign that it has not
    converged, or lists the variables that are `left_out`.
    """

    marginals: dict[str, Any]
    joints: list[Joint] = field(default_factory=list)
    numerical_error: float = 0.0
    route: str = "exact"
    bias: float = 0.0
    description: str = DESCRIPTIONS["exact"]
    doubt: str = ""
    left_out: Sequence[str] = ()


def tolerance_for(draws: int) -> float:
    """Return a tolerance at which a reference's error is below the noise of so many draws."""
    scaled = limits.DEFAULT_TOLERANCE * np.sqrt(limits.USUAL_DRAWS / max(draws, 1))
    return float(np.clip(scaled, FINEST_TOLERANCE, limits.DEFAULT_TOLERANCE))


def solve_exactly_if_possible(model: Any, tolerance: float, progressbar: bool = True) -> Any:
    """Return a model's `Posterior`, by importance sampling only where there is no exact route."""
    from tableball.inference import solve  # here, so that SciPy's references do not wait for PyMC

    exact = attempt(solve, model)
    if isinstance(exact, Refusal):
        return solve(model, tolerance=tolerance, progressbar=progressbar)
    return exact


def sampling_tolerance(posterior: Any) -> float:
    """Return the tolerance that a `Posterior` was sampled to, or 0 on the exact route."""
    return 0.0 if posterior.route == "exact" else posterior.solution.sampling.tolerance


def as_reference(reference: Any, var_names: Sequence[str] | None, draws: int = 0) -> Reference:
    """Read what the user gave as the truth about `var_names`, by default its free variables.

    A model is solved finely enough to judge so many `draws`.
    """
    if isinstance(reference, Mapping):
        names = select_names(var_names, list(reference), list(reference))
        return Reference(
            {name: ScipyMarginal(name, reference[name]) for name in names},
            [
                _scipy_joint(name, reference[name])
                for name in names
                if isinstance(reference[name], DIRICHLET | MULTIVARIATE_NORMAL | MULTIVARIATE_T)
            ],
        )

    if hasattr(reference, "cdf") or isinstance(reference, np.ndarray | xr.DataArray | list | tuple):
        raise TypeError(
            "The reference must be a pm.Model, a Posterior, a trusted run, or a mapping from names "
            f"to SciPy distributions, not a {type(reference).__name__}. "
            "For one variable, write {name: reference}."
        )

    # Imported here so that checking a file of draws against SciPy does not wait for PyMC.
    from tableball.checking.model_density import ModelDensity, exact_draws
    from tableball.posterior import Posterior

    posterior = reference
    if not isinstance(reference, Posterior):  # `solve` knows what counts as a model
        posterior = solve_exactly_if_possible(reference, tolerance_for(draws))
    names = select_names(var_names, posterior.var_names, list(posterior))
    return Reference(
        {name: _marginal(posterior, name) for name in names},
        [Joint(names, partial(exact_draws, posterior, names), ModelDensity(posterior, names))],
        posterior.numerical_error,
        posterior.route,
        sampling_tolerance(posterior),
        DESCRIPTIONS[posterior.route],
    )


def select_names(
    var_names: Sequence[str] | None, default: list[str], known: list[str]
) -> list[str]:
    """Return the names to check, which must all be `known` to the reference."""
    if isinstance(var_names, str):
        var_names = [var_names]
    names = default if var_names is None else list(var_names)
    if not names:
        raise ValueError("There is no variable to check: var_names, or the reference, is empty.")
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"The reference has no variable {unknown[0]!r}. It has {known}.")
    return names


def _marginal(posterior: Any, name: str) -> Any:
    """Return None for any kind of refusal. Its draws then stand in, and are as sound."""
    marginal = attempt(posterior.__getitem__, name)
    return None if isinstance(marginal, Refusal) else marginal


def _scipy_joint(name: str, distribution: Any) -> Joint:
    def sample(size: int, rng: np.random.Generator) -> Arrays:
        return {name: distribution.rvs(size, random_state=rng).reshape(size, -1)}

    density: JointDensity
    if isinstance(distribution, DIRICHLET):
        density = DirichletDensity(name, distribution.alpha)
    elif isinstance(distribution, MULTIVARIATE_NORMAL):
        density = EllipticalDensity(name, distribution.mean, distribution.cov)
    else:
        density = EllipticalDensity(name, distribution.loc, distribution.shape)
    return Joint([name], sample, density)
