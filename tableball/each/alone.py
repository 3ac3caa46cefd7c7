"""Solve one data set by itself, just as `solve` would. This is the oracle for the stacks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from tableball.each.results import ERROR, EVIDENCE, EVIDENCE_ERROR, Figures
from tableball.errors import Refusal, attempt
from tableball.graph.other_data import Values, read_with
from tableball.graph.snapshot import Snapshot
from tableball.integrate.sampling import Sampling
from tableball.marginals.summary import summary_of
from tableball.montecarlo.estimate import Estimate
from tableball.posterior.building import posterior_of
from tableball.posterior.posterior import Posterior

type Query = Callable[[Posterior], Any]

UNNAMED = "query"  # the name of a query's answer, if that is not a mapping


def solved(snapshot: Snapshot, values: Values, sampling: Sampling | None) -> Posterior:
    """Return the posterior of the model with these data in place of its own."""
    return posterior_of(read_with(snapshot, values), {}, sampling=sampling)


def figures_of(posterior: Posterior, ci_prob: float) -> Figures:
    """Return the usual results. A variable whose marginal is refused is left out."""
    evidence = posterior.log_evidence
    figures: dict[str, Any] = {ERROR: posterior.numerical_error}
    if evidence is not None:
        figures |= {EVIDENCE: evidence, EVIDENCE_ERROR: posterior.log_evidence_error}
    for name in posterior.var_names:
        if not isinstance(marginal := attempt(posterior.__getitem__, name), Refusal):
            marginal.labels = None  # so that a Categorical is summarised by its states' numbers
            table = summary_of([marginal], ci_prob).to_numpy()
            figures[name] = table.reshape(*marginal.shape, table.shape[1])
    return {name: np.asarray(values)[None] for name, values in figures.items()}


def answers_to(query: Query, posterior: Posterior) -> dict[str, xr.DataArray]:
    """Return each figure that a query gives, with a name for each of its axes."""
    answers = query(posterior)
    named = answers if isinstance(answers, Mapping) else {UNNAMED: answers}
    return {str(name): _labelled(str(name), answer) for name, answer in named.items()}


def _labelled(name: str, answer: Any) -> xr.DataArray:
    answer = answer.value if isinstance(answer, Estimate) else answer
    values = np.asarray(answer)
    if values.dtype.kind not in "biuf":
        raise TypeError(
            f"the query must give numbers, or a dict of them, but {name} is a "
            f"{type(answer).__name__}. Write, say, lambda post: {{'sd': post['x'].std()}}"
        )
    if isinstance(answer, xr.DataArray):
        return answer
    return xr.DataArray(values, dims=[f"{name}_dim_{axis}" for axis in range(values.ndim)])
