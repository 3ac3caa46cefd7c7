"""Hold a solved posterior against a closed form, or another, to within their stated errors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import NDArray

from tableball.checking.accuracy import ERROR_SAFETY_FACTOR, estimated_error, is_sampled
from tableball.checking.draws import in_order_of, require_names
from tableball.checking.elements import QUANTILE_LEVELS, QUARTILES, along_first_axis, likely_states
from tableball.checking.references import DESCRIPTIONS, as_reference, sampling_tolerance
from tableball.checking.report import Report
from tableball.errors import NoExactSolution
from tableball.marginals.information import picked
from tableball.posterior import Marginal, Posterior
from tableball.text import element_names

CLOSED_FORM_TOLERANCE = 1e-10
# A sampled figure may be off by this many standard errors, which even one of thousands seldom is.
STANDARD_ERRORS = 5


def compare_exact(
    posterior: Posterior,
    reference: Any,
    var_names: Sequence[str] | None = None,
    granted: float = 0.0,
) -> Report:
    """Compare each marginal's probabilities, and its mean and sd in units of the sd.

    They may differ by their numerical errors, and by what the caller has `granted`.
    """
    truth = as_reference(reference, var_names)
    require_names(list(truth.marginals), list(posterior), "the posterior")
    of_quadrature = sum(
        each.numerical_error for each in (posterior, truth) if each.route == "exact"
    )
    of_sampling = float(np.hypot(sampling_tolerance(posterior), truth.bias))
    tolerance = (
        CLOSED_FORM_TOLERANCE + ERROR_SAFETY_FACTOR * of_quadrature + STANDARD_ERRORS * of_sampling
    )
    tolerance += granted
    column = "solved" if of_sampling else "exact"

    rows = {}
    for name, true_marginal in truth.marginals.items():
        if true_marginal is None:
            raise NoExactSolution(f"The reference has no marginal for {name!r}.")
        marginal = posterior[name]
        places = np.arange(np.prod(marginal.shape, dtype=int)).reshape(marginal.shape)
        order = in_order_of(
            true_marginal, name, xr.DataArray(places, marginal.coords, marginal.dims)
        )
        marginal = picked(marginal, order.values)
        statistics, *columns = zip(*_comparisons(marginal, true_marginal), strict=True)
        expected, solved, errors = (np.reshape(each, (len(statistics), -1)) for each in columns)
        names = element_names(name, [order[dim].values for dim in order.dims])
        for position, element in enumerate(names):
            agrees = errors[:, position].max() <= tolerance
            # The first statistic is the most telling, unless it does not exist or there is a fault.
            show_first = agrees and np.isfinite(expected[0, position])
            shown = 0 if show_first else errors[:, position].argmax()
            should, actual = expected[shown, position], solved[shown, position]
            fault = f"the {statistics[shown]} should be {should:.12g} and is {actual:.12g}"
            rows[element] = {
                "statistic": statistics[shown],
                "reference": should,
                column: actual,
                "error": errors[:, position].max(),
                "verdict": "pass" if agrees else "fail",
                "message": "" if agrees else fault,
            }
    source = "quadrature or importance sampling" if of_sampling else "quadrature"
    note = (
        "Probabilities, and means and sds in units of the sd, must agree to "
        f"{tolerance:.{3 if granted else 1}g}, "
        f"beyond the error of any cdf that comes from {source}. Dependence was not checked."
    )
    table = pd.DataFrame.from_dict(rows, orient="index")
    return Report(table, f"{DESCRIPTIONS[posterior.route]} against the reference", (note,))


def _allowances(marginal: Any) -> tuple[NDArray, NDArray]:
    """Return how far off each element's probabilities may be, and how far its mean and sd."""
    if not is_sampled(marginal):
        return ERROR_SAFETY_FACTOR * estimated_error(marginal), np.zeros(marginal.shape)
    elements = np.arange(np.prod(marginal.shape, dtype=int))
    _, _, of_mean = marginal.distribution.moments(elements).reshape(3, *marginal.shape)
    return STANDARD_ERRORS * estimated_error(marginal), STANDARD_ERRORS * of_mean


def _comparisons(
    marginal: Marginal, true_marginal: Any
) -> Iterator[tuple[str, NDArray, NDArray, NDArray]]:
    """Yield a statistic's name, the reference's value, the posterior's, and the error."""
    quantiles = np.asarray(
        true_marginal.ppf(along_first_axis(QUANTILE_LEVELS, true_marginal)), float
    )
    sd = np.broadcast_to(true_marginal.std(), true_marginal.shape)
    scale = np.where(np.isfinite(sd), sd, np.ptp(quantiles[QUARTILES], axis=0))
    # A nearly certain state has a tiny sd, which would magnify the rounding in its probability.
    scale = np.maximum(scale, 1.0 if true_marginal.discrete else np.finfo(float).tiny)
    # Far from zero, neighbouring floats are themselves a visible part of an sd apart.
    rounding = 4 * np.spacing(np.abs(quantiles[QUARTILES[1]])) / scale
    slack, noise = map(np.add, _allowances(marginal), _allowances(true_marginal))

    def compare(statistic: str, expected: Any, solved: Any, unit: Any = None) -> tuple:
        """Compare two moments in some unit, or else two probabilities."""
        unit, allowed = (
            (1.0, rounding + slack) if unit is None else (unit, rounding + noise / scale)
        )
        expected, solved = (
            np.broadcast_to(each, true_marginal.shape) for each in (expected, solved)
        )
        with np.errstate(invalid="ignore"):
            error = np.maximum(np.abs(solved - expected) / unit - allowed, 0)
        neither_exists = ~np.isfinite(expected) & ~np.isfinite(solved)
        error = np.where(neither_exists, 0, np.where(np.isnan(error), np.inf, error))
        return statistic, expected, solved, error

    for state, label in enumerate(
        marginal.labels if marginal.labels and true_marginal.discrete else ()
    ):
        yield compare(f"P({label})", true_marginal.pmf(state), marginal.pmf(state))
    yield compare("mean", true_marginal.mean(), marginal.mean(), scale)
    if true_marginal.discrete:
        # The root would turn a rounding error of 1e-16 in a certain state into 1e-8.
        yield compare("variance", sd**2, marginal.var(), scale**2)
    else:
        yield compare("sd", sd, marginal.std(), scale)
    below = true_marginal.cdf(quantiles), marginal.cdf(quantiles)
    for level, *values in zip(QUANTILE_LEVELS, *below, strict=True):
        yield compare(f"cdf at the {100 * level:g}% quantile", *values)
    if true_marginal.discrete and marginal.discrete:
        states = likely_states(quantiles)
        for masses in zip(true_marginal.pmf(states), marginal.pmf(states), strict=True):
            yield compare("probability of a state", *masses)
