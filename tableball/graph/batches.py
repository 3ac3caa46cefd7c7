"""Read new rows of data as fresh copies of a model's likelihoods."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pytensor.graph.traversal import ancestors

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Point, constant, evaluate
from tableball.graph.reading import Reading, likelihood
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator

_ONE_ROW = (pm.Multinomial, pm.DirichletMultinomial, pm.Dirichlet)
_AGAIN = "Solve the model again with all the data"


def read_batch(
    reading: Reading,
    new_data: Mapping[str, ArrayLike],
    coords: Mapping[str, ArrayLike],
    probe: Callable[[], Point],
) -> Reading:
    """Return the reading with new data, whose likelihoods are just the fresh copies.

    `probe` gives a few possible values of the free variables.
    """
    first = reading.first or reading
    snapshot = first.snapshot
    given = dict(_checked(snapshot, name, values) for name, values in new_data.items())
    names = [
        n
        for n, rv in snapshot.observed.items()
        if not given.keys().isdisjoint(_holders(snapshot, rv))
    ]
    if (key := frozenset(given)) not in first.checked:
        _check_uses(first, given, names)
    batch = _with_data(first, given, names)
    if key not in first.checked:
        point = probe()
        if all([_rows_are_separate(first, batch, given, name, point) for name in names]):
            first.checked.add(key)
    factors = [_fresh(first, batch, name) for name in names]
    labels = {dim: np.asarray(values) for dim, values in coords.items()}
    stale = {snapshot.dims[name][0] for name in names if snapshot.dims.get(name)} - set(
        _dims_of_free(snapshot)
    )
    for dim, values in labels.items():
        lengths = {
            batch(snapshot.observed[n]).shape[0]
            for n in names
            if snapshot.dims.get(n, [])[:1] == [dim]
        }
        if lengths != {len(values)}:
            raise ValueError(
                f"coords gives {len(values)} labels for {dim!r}, which is not the number of new rows along it"
            )
    labels = {dim: values for dim, values in snapshot.coords.items() if dim not in stale} | labels
    return replace(
        first,
        snapshot=replace(snapshot, coords=labels),
        translate=batch,
        likelihoods=factors,
        first=first,
    )


def _dims_of_free(snapshot: Snapshot) -> dict[str, str]:
    return {dim: name for name in snapshot.free for dim in snapshot.dims.get(name, [])}


def _checked(snapshot: Snapshot, name: str, values: ArrayLike) -> tuple[Any, Array]:
    target = snapshot.containers.get(name, snapshot.observed.get(name))
    if target is None:
        raise ValueError(
            f"{name!r} is not a pm.Data or an observed variable; those are {[*snapshot.containers, *snapshot.observed]}"
        )
    try:
        array = np.ma.array(values, dtype=float, copy=True).filled(np.nan)
    except (TypeError, ValueError) as failure:
        raise ValueError(f"the new data for {name} are not numbers: {failure}") from None
    if np.isnan(array).any():
        raise ValueError(f"the new data for {name} have missing values: leave those rows out")
    if name in snapshot.observed and snapshot.observations[target] in snapshot.data:
        target = snapshot.observations[target]
    if array.ndim == target.ndim - 1:  # a single row
        array = array[None]
    if array.ndim != target.ndim and (name in snapshot.containers or array.ndim > target.ndim + 1):
        raise ValueError(
            f"the new data for {name} have shape {array.shape}, but it has {target.ndim} dimensions"
        )
    if "float" not in target.dtype and (array != np.floor(array)).any():
        raise ValueError(f"the new data for {name} must be whole numbers")
    return target, array


def _holders(snapshot: Snapshot, rv: Any) -> list[Any]:
    """List what an observed variable's values come from, itself included."""
    return [rv, *ancestors([snapshot.observations[rv]])]


def _sources(snapshot: Snapshot, rv: Any) -> list[Any]:
    """List the containers and observed variables that a likelihood reads."""
    behind = snapshot.behind(*rv.owner.inputs, snapshot.observations[rv])
    return [v for v in behind if v.name in snapshot.containers or v in snapshot.observations]


def _row_axis(first: Reading, source: Any, name: str) -> int | None:
    """Return the axis along which `source` holds the rows of an observed variable, if it does."""
    snapshot = first.snapshot
    rv = snapshot.observed[name]
    rows = first.translate(rv).shape[: rv.ndim - getattr(rv.owner.op, "ndim_supp", 0)][:1]
    own, theirs = snapshot.dims.get(source.name), snapshot.dims.get(name)
    if rows and own and theirs and None not in own and theirs[0] is not None:
        return own.index(theirs[0]) if theirs[0] in own else None
    shape = first.translate(source).shape
    return shape.index(rows[0]) if rows and rows[0] in shape else None


def _check_uses(first: Reading, given: Mapping[Any, Array], names: list[str]) -> None:
    snapshot = first.snapshot
    if not names:
        raise ValueError(
            f"the new data hold no observations; give some for one of {list(snapshot.observed)}"
        )
    changed = {*given, *(snapshot.observed[name] for name in names)}
    for name, graph in (snapshot.free | snapshot.potentials).items():
        inputs = graph.owner.inputs if name in snapshot.free else [graph]
        if fed := [v.name for v in snapshot.behind(*inputs) if v in changed]:
            raise NoExactSolution(
                f"{fed[0]} feeds {'the prior of ' * (name in snapshot.free)}{name}. {_AGAIN}"
            )
    used = set()
    for name in names:
        rv = snapshot.observed[name]
        used |= {rv, *_sources(snapshot, rv)}
        coupled = getattr(rv.owner.op, "ndim_supp", 0) == rv.ndim > 0 and not isinstance(
            rv.owner.op, _ONE_ROW
        )
        if coupled or type(rv.owner.op).__name__ in (
            "MinibatchRandomVariable",
            "PartialObservedRV",
        ):
            raise NoExactSolution(f"the likelihood of {name} ties its rows together. {_AGAIN}")
        if latent := _dims_of_free(snapshot).get((snapshot.dims.get(name) or [""])[0] or ""):
            raise NoExactSolution(f"{latent} has an element for each row of {name}. {_AGAIN}")
        held = _holders(snapshot, rv) if rv in given else []
        for source in _sources(snapshot, rv):
            if (
                source not in changed
                and source not in held
                and _row_axis(first, source, name) is not None
            ):
                raise ValueError(
                    f"{source.name} holds rows of {name}, so the new data must give it too"
                )
    if unused := [v.name for v in given if v not in used]:
        raise ValueError(f"{unused[0]} plays no part in the new observations of {', '.join(names)}")


def _with_data(first: Reading, given: Mapping[Any, Array], names: list[str]) -> Translator:
    snapshot = first.snapshot
    known = {
        rv: first.translate(rv) for rv in [*snapshot.free.values(), *snapshot.observed.values()]
    }
    values = {target: constant(array) for target, array in given.items()}
    for name in names:
        rv = snapshot.observed[name]
        known[rv] = values.get(rv) or Translator(first.translate.data, values)(
            snapshot.observations[rv]
        )
        if (length := snapshot.lengths.get((snapshot.dims.get(name) or [""])[0])) is not None:
            known[length] = constant(known[rv].shape[0])
    return Translator(first.translate.data, known | values)


def _fresh(first: Reading, batch: Translator, name: str) -> Any:
    rv = first.snapshot.observed[name]
    old, new = first.translate(rv).shape, batch(rv).shape
    try:
        factor = likelihood(first.snapshot, batch, name, resized=old != new)
    except (ValueError, IndexError) as failure:
        raise ValueError(
            f"the new data do not fit {name}, whose observations have shape {new}: {failure}"
        ) from None
    rows = new[: len(new) - getattr(rv.owner.op, "ndim_supp", 0)]
    if old != new and (
        factor.log_density.shape != rows or (len(old) == len(new) and old[1:] != new[1:])
    ):
        raise ValueError(
            f"the new data do not fit {name}: its observations have shape {new}, and its parameters {factor.log_density.shape}"
        )
    return factor


def _rows_are_separate(
    first: Reading, batch: Translator, given: Mapping[Any, Array], name: str, point: Point
) -> bool:
    """Raise unless old and new rows, taken together, have the densities that they have apart.

    This catches centring on the data's mean, lags, and parameters that are tied to the old rows.
    Returns whether the rows were enough for the answer to hold for later batches too.
    """
    rv = first.snapshot.observed[name]
    if _row_axis(first, rv, name) is None:
        return True
    # A container with no rows is a setting, such as a sensor's noise, which the new batch may change.
    settings = {
        target: array for target, array in given.items() if _row_axis(first, target, name) is None
    }
    old = _fresh(first, _with_data(first, settings, [name]), name).log_density
    tied = NoExactSolution(
        f"the parameters of {name} are tied to its old rows: by a latent variable for each row, a "
        f"covariate that is not a pm.Data, or a computation across rows. {_AGAIN}"
    )
    try:  # a model that cannot take its own rows twice over cannot take new ones
        _together(first, first.translate, given, name)
    except (ValueError, IndexError):
        raise tied from None
    new = _fresh(first, batch, name).log_density
    apart = [np.broadcast_to(x, (*x.shape[:-1], 3)) for x in evaluate([old, new], point)]
    [together] = evaluate([_together(first, batch, given, name)], point)
    if not np.allclose(np.concatenate(apart), together, rtol=1e-9, equal_nan=True):
        raise tied
    return min(old.shape[0], new.shape[0]) > 1


def _together(first: Reading, batch: Translator, given: Mapping[Any, Array], name: str) -> Expr:
    joined = {}
    for target in given:
        old, new, axis = (
            first.translate(target).data,
            batch(target).data,
            _row_axis(first, target, name),
        )
        joined[target] = new if axis is None else np.concatenate([old, new], axis)
    return _fresh(first, _with_data(first, joined, [name]), name).log_density
