"""`solve_each`: check the call, lay the results out, and map the work over blocks of data sets."""

from collections.abc import Hashable, Iterator
from dataclasses import replace

import numpy as np
import pymc as pm
import xarray as xr
from arviz_base import rcParams

from tableball.choices import sampling_for
from tableball.each.alone import Query, answers_to, solved
from tableball.each.data_sets import (
    DataSets,
    Padding,
    arranged,
    check_labels,
    paddings_of,
    some_of,
    with_labels_of,
)
from tableball.each.job import Job
from tableball.each.results import (
    ERROR,
    EVIDENCE,
    EVIDENCE_ERROR,
    ROUTE,
    SUMMARY,
    Columns,
    Coords,
)
from tableball.errors import NoExactSolution
from tableball.expr.nodes import Shape
from tableball.graph.bambi_terms import BambiModel
from tableball.graph.other_data import (
    free_shapes,
    holder_of,
    own_values,
    read_with,
    with_other_data,
)
from tableball.graph.row_use import RowUse, misfit_behind, row_use
from tableball.graph.snapshot import Snapshot
from tableball.marginals.summary import summary_of

TRIAL_DATA_SETS = 20  # on which a query is tried, if the model's own data give it no answer
_COLUMN = "column of the results"  # a dim that no data are likely to have


def solve_each(
    model: pm.Model | BambiModel | None,
    data: xr.Dataset,
    dim: Hashable,
    *,
    query: Query | None = None,
    tolerance: float | None = None,
) -> xr.Dataset:
    """Solve one model on each of many data sets, such as those of stores, genes or trials.

    Parameters
    ----------
    model : pymc.Model or bambi.Model
        Each data set takes the place of the model's own data. The model is not changed. A Bambi
        model keeps its predictors and its priors, so only its response can be given.
    data : xarray.Dataset
        Its variables are named for `pm.Data` containers or observed variables. All the data sets
        share one that lacks `dim`. A row whose observations are NaN is padding, and is dropped.
    dim : str
        The dim that the data sets lie along.
    query : callable, optional
        Takes a `Posterior`, and returns further figures: a dict of numbers, arrays or `Estimate`s.
        It is first called once, to learn their shapes. It needs a solve for each data set.
    tolerance : float, optional
        As for `solve`.

    Returns
    -------
    xarray.Dataset
        Along `dim`: each free variable, with a ``summary`` dim that has the columns of
        `Posterior.summary`; ``log_evidence``, ``log_evidence_error``, ``numerical_error`` and
        ``route``; and the query's figures. A data set with no answer has NaNs, and the reason as
        its ``route``. If the data are Dask-backed, the result is lazy, with a task for each chunk.

    Raises
    ------
    ValueError
        If the names or the shapes of the data do not fit the model.

    Examples
    --------
    >>> with pm.Model() as model:
    ...     _ = pm.Bernoulli("sold", pm.Beta("p", 1, 1), observed=[0])
    >>> data = xr.Dataset({"sold": (("store", "visit"), [[1, 1, 0], [0, 0, np.nan]])})
    >>> solve_each(model, data, "store")["p"].sel(summary="mean").values
    array([0.6 , 0.25])
    """
    if query is not None and not callable(query):
        raise TypeError("query must be a function, such as lambda post: {'sd': post['x'].std()}")
    snapshot, sampling = Snapshot.of(model), sampling_for(tolerance, progressbar=False)
    data = arranged(snapshot, data, dim)
    names, paddings = [str(name) for name in data.data_vars], paddings_of(snapshot, data)
    uses = {padding.dim: _row_use(snapshot, data, padding) for padding in paddings}
    check_labels(snapshot, data, [row for row in uses if uses[row] is RowUse.EXCHANGEABLE])
    snapshot, ci_prob = with_labels_of(snapshot, data), rcParams["stats.ci_prob"]
    coords = _usual_results(snapshot, data, ci_prob)
    job = Job(snapshot, names, paddings, uses, Columns(coords), ci_prob, query, sampling)
    if query is not None:
        job = replace(job, columns=Columns(coords | _query_results(job, query, data, dim)))
    if any(dim in own for own in job.columns.coords.values()):
        raise ValueError(f"the results have a dim {dim!r} of their own: rename that of the data")
    results = job.columns.dataset(*_mapped(job, data, dim))
    return results.assign_coords({k: x for k, x in data.coords.items() if x.dims == (dim,)})


def _row_use(snapshot: Snapshot, data: xr.Dataset, padding: Padding) -> RowUse:
    """Say what the model makes of some rows, and raise if a single one would be broadcast."""
    own = len(own_values(snapshot, holder_of(snapshot, padding.observations[0])))
    axes = {name: axis - 1 for name, axis in padding.axes.items()}
    use = row_use(snapshot, _stand_ins(snapshot, data), axes, own)
    if use is RowUse.FIXED and data.sizes[padding.dim] == 1 != own:
        raise ValueError(
            f"data sets of one row do not fit the model, which has {own} along {padding.dim!r}. "
            "Put whatever has a value for each row in a pm.Data, and give it in the data"
        )
    return use


def _usual_results(snapshot: Snapshot, data: xr.Dataset, ci_prob: float) -> dict[str, Coords]:
    """Return the coords of each result but a query's."""
    for name in snapshot.free.keys() & {EVIDENCE, EVIDENCE_ERROR, ERROR, ROUTE, SUMMARY}:
        raise ValueError(f"the results have a {name!r} of their own: rename the model's variable")
    summary = {SUMMARY: summary_of([], ci_prob).columns.to_numpy(str)}
    shapes = _shapes_without_padding(snapshot, data)
    variables = {name: {**snapshot.coords_of(name, x), **summary} for name, x in shapes.items()}
    return {**variables, EVIDENCE: {}, EVIDENCE_ERROR: {}, ERROR: {}}


def _stand_ins(snapshot: Snapshot, data: xr.Dataset) -> DataSets:
    """Repeat the model's own values to the shapes of a full data set, which may not be loaded."""
    return {
        str(name): np.resize(own_values(snapshot, holder_of(snapshot, str(name))), x.shape[1:])
        for name, x in data.data_vars.items()
    }


def _shapes_without_padding(snapshot: Snapshot, data: xr.Dataset) -> dict[str, Shape]:
    """Return the free variables' shapes for a full data set, or raise if none could fit."""
    values = _stand_ins(snapshot, data)
    try:
        read_with(snapshot, values)
    except (NoExactSolution, ValueError, IndexError) as failure:
        # Any other failure may come from the stand-ins. If not, each row will report it.
        if cause := misfit_behind(failure):
            shapes = {name: x.shape for name, x in values.items()}
            raise ValueError(
                f"data sets with the shapes {shapes} do not fit the model: {cause}. "
                "Put each covariate in a pm.Data, and give it in the data"
            ) from None
    return free_shapes(with_other_data(snapshot, values))


def _query_results(job: Job, query: Query, data: xr.Dataset, dim: Hashable) -> dict[str, Coords]:
    """Try the query on one posterior, since a lazy result must know its shapes beforehand."""
    failures = []
    for values in _trial_data(job, data, dim):
        try:
            answers = answers_to(query, solved(job.snapshot, values, job.sampling))
        except Exception as failure:  # which may be down to these data alone
            failures.append(failure)
            continue
        for name in answers.keys() & {*job.columns.coords, ROUTE, SUMMARY}:
            raise ValueError(f"the results have a {name!r} already: give the query's another name")
        return {name: {d: x[d].to_numpy() for d in x.dims} for name, x in answers.items()}
    failures[-1].add_note("The query had no answer for any of the first data sets.")
    raise failures[-1]


def _trial_data(job: Job, data: xr.Dataset, dim: Hashable) -> Iterator[DataSets]:
    """Yield the stand-ins, which load nothing, and then a few data sets, the longest first."""
    yield _stand_ins(job.snapshot, data)
    first = data.isel({dim: slice(TRIAL_DATA_SETS)})
    for rows, padded in reversed([*job.alike({x: first[x].to_numpy() for x in job.names})]):
        data_sets, faults = job.unpadded(padded)
        yield from (some_of(data_sets, k) for k in range(len(rows)) if k not in faults)


def _mapped(job: Job, data: xr.Dataset, dim: Hashable) -> tuple[xr.Variable, xr.Variable]:
    """Return the table and the routes. xarray leaves the blocks of Dask-backed data to Dask."""
    variables = [data[name].variable for name in job.names]
    if any(variable.chunks for variable in variables):
        whole_rows = {other: -1 for other in data.sizes if other != dim}
        data = data.chunk(whole_rows).unify_chunks()
        variables = [data[name].variable for name in job.names]
    return xr.apply_ufunc(
        job,
        *variables,
        input_core_dims=[variable.dims[1:] for variable in variables],
        output_core_dims=[[_COLUMN], []],
        dask="parallelized",
        output_dtypes=[float, object],
        dask_gufunc_kwargs={"output_sizes": {_COLUMN: job.columns.width}},
        keep_attrs=False,
    )
