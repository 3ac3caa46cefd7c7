"""Read a model again at new inputs, with its observed variables unknown."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from pymc.distributions.shape_utils import change_dist_size
from pymc.distributions.transforms import _default_transform
from pymc.variational.minibatch_rv import MinibatchRandomVariable

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, Shape, constant, evaluate
from tableball.graph.batches import SAME_DENSITY, Given, checked_values, row_holders, support_dims
from tableball.graph.priors import read_prior
from tableball.graph.reading import Reading, likelihood
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator, is_numeric, is_random


class _Rows(NamedTuple):
    """An observed variable, the new inputs, and where its rows lie."""

    first: Reading
    name: str
    rv: Any
    given: Given
    dim: str | None
    row_axes: dict[Any, int]


def read_new_inputs(
    reading: Reading,
    new_data: Mapping[str, ArrayLike] | None,
    coords: Mapping[str, ArrayLike] | None,
    probe: Callable[[], PointDict],
) -> Reading:
    """Return the reading in which each observed variable is free, and has no likelihood.

    `probe` gives a possible value of the free variables.
    """
    first = reading.first or reading
    old = first.snapshot
    _check_outcomes(old)
    given, coords = _inputs(old, {} if new_data is None else new_data), coords or {}
    lengths = _lengths(first, given, coords)
    _check_priors_unchanged(old, given, coords, lengths)
    translate = _translator(first, given, lengths)
    free, transforms, priors = dict(old.free), dict(old.transforms), list(first.priors)
    for name, rv in old.observed.items():
        rows = _Rows(first, name, rv, given, *row_holders(first, name))
        try:
            shape = _batch_shape(first, translate, rv)
            free[name] = outcome = change_dist_size(rv, shape)
            transforms[outcome] = _default_transform(outcome.owner.op, outcome)
            so_far = replace(old, free=dict(free), transforms=dict(transforms))
            value, prior = read_prior(so_far, translate, name)
        except NotImplementedError as failure:
            raise NoExactSolution(f"PyMC cannot give {name} another shape: {failure}") from None
        except (ValueError, IndexError) as failure:
            raise _misfit(rows, str(failure)) from None
        _check_row_counts(rows, value.shape, lengths)
        _check_rows_apart(rows, probe)
        translate.known[rv] = translate.known[outcome] = value
        priors += [prior] if prior else []
    labels = {dim: own for dim, own in old.coords.items() if dim not in lengths}
    labels |= {dim: np.asarray(own) for dim, own in coords.items()}
    snapshot = replace(
        old, free=free, transforms=transforms, observed={}, observations={}, coords=labels
    )
    return replace(
        reading, snapshot=snapshot, translate=translate, priors=priors, likelihoods=[], first=first
    )


def _check_outcomes(snapshot: Snapshot) -> None:
    if not snapshot.observed:
        raise ValueError("the model has no observed variable to predict")
    for name, rv in snapshot.observed.items():
        has_gaps = f"{name.removesuffix('_observed')}_unobserved" in snapshot.free
        if has_gaps or isinstance(rv.owner.op, MinibatchRandomVariable):
            raise NoExactSolution(
                f"{name} has missing values or is a minibatch, so it cannot be predicted. "
                "Solve the model with just the rows that were observed"
            )


def _inputs(snapshot: Snapshot, new_data: Mapping[str, ArrayLike]) -> Given:
    if not hasattr(new_data, "items"):
        raise TypeError(f"new_data must map names to values, not be a {type(new_data).__name__}")
    for name in new_data:
        if name in snapshot.observed:
            raise ValueError(
                f"{name} is what is predicted, so leave it out. To learn from new values of it, "
                "call update"
            )
        if name not in snapshot.containers:
            raise ValueError(
                f"{name!r} is not a pm.Data; those are {list(snapshot.containers)}. An input that "
                f"is to change must be in the model as pm.Data({name!r}, ...)"
            )
    given = dict(checked_values(snapshot, name, values) for name, values in new_data.items())
    for container, values in given.items():
        if not values.size or not np.isfinite(values).all():
            raise ValueError(f"the new data for {container.name} must be finite, and not empty")
    return given


def _lengths(first: Reading, given: Given, coords: Mapping[str, ArrayLike]) -> dict[str, int]:
    """Return the length of each dim that has new elements, and so loses its old labels."""
    snapshot = first.snapshot
    if unknown := [dim for dim in coords if dim not in snapshot.lengths]:
        raise ValueError(f"coords names {unknown[0]!r}, but the dims are {list(snapshot.lengths)}")
    claims = [(dim, len(np.atleast_1d(labels)), "coords") for dim, labels in coords.items()]
    for container, values in given.items():
        pairs = zip(snapshot.dims.get(container.name, []), values.shape, strict=False)
        claims += [(dim, n, container.name) for dim, n in pairs if dim in snapshot.lengths]
    found: dict[str, tuple[int, str]] = {}
    for dim, length, source in claims:
        earlier, earlier_source = found.setdefault(dim, (length, source))
        if earlier != length:
            raise ValueError(
                f"{dim!r} has length {earlier} in {earlier_source}, but {length} in {source}"
            )
    shared = {dim for name in snapshot.free for dim in snapshot.dims.get(name, [])}
    return {
        dim: length
        for dim, (length, _) in found.items()
        if dim not in shared or length != first.translate(snapshot.lengths[dim]).data
    }


def _check_priors_unchanged(
    snapshot: Snapshot, given: Given, coords: Mapping[str, ArrayLike], lengths: Mapping[str, int]
) -> None:
    """Raise if the new inputs would call for new elements of a free variable."""
    for name, rv in snapshot.free.items():
        instead = f"To predict for new ones, add an unobserved copy of {name} to the model"
        if fed := [v.name for v in snapshot.behind(*rv.owner.inputs) if v in given]:
            raise NoExactSolution(f"{fed[0]} feeds the prior of {name}. {instead}")
        for dim in snapshot.dims.get(name, []):
            old_labels = snapshot.coords.get(dim, np.empty(0))
            relabelled = dim in coords and not np.array_equal(coords[dim], old_labels)
            if dim in lengths or relabelled:
                raise NoExactSolution(
                    f"{name} has an element for each of the old labels of {dim!r}. {instead}"
                )


def _translator(first: Reading, given: Given, lengths: Mapping[str, int]) -> Translator:
    snapshot = first.snapshot
    known = {rv: first.translate(rv) for rv in snapshot.free.values()} | first.from_ingredients
    known |= {container: constant(values) for container, values in given.items()}
    known |= {snapshot.lengths[dim]: constant(length) for dim, length in lengths.items()}
    return Translator(first.translate.data, known)


def _batch_shape(first: Reading, translate: Translator, rv: Any) -> Shape:
    """Return an outcome's shape, less its support's axes.

    An axis follows the parameters if they vary along it. Otherwise it is as the model declares.
    """
    old, new = (_spanned(first.snapshot, reader, rv) for reader in (first.translate, translate))
    return tuple(
        translate.shape_of(rv)[axis] if before == after == 1 else after
        for axis, (before, after) in enumerate(zip(old, new, strict=True))
    )


def _spanned(snapshot: Snapshot, translate: Translator, rv: Any) -> Shape:
    """Return the batch shape that a distribution's parameters span, whatever its declared size."""
    op = rv.owner.op
    if getattr(op, "ndims_params", None) is None:  # a wrapper, such as Truncated, of scalars
        parameters = [(x, 0) for x in rv.owner.inputs if is_numeric(x)][1:]  # after the size
    else:
        parameters = list(zip(op.dist_params(rv.owner), op.ndims_params, strict=True))
    shapes = [(1,) * (rv.ndim - support_dims(rv))]
    for x, core in parameters:
        is_named = x in snapshot.transforms or x in snapshot.observations
        if x.owner and is_random(x.owner) and not is_named:  # such as a mixture's component
            shape = _spanned(snapshot, translate, x) + (1,) * support_dims(x)
        else:
            shape = translate(x).shape
        shapes.append(shape[: len(shape) - core])
    spanned = np.broadcast_shapes(*shapes)
    return spanned[len(spanned) - len(shapes[0]) :]


def _misfit(rows: _Rows, reason: str) -> ValueError:
    snapshot = rows.first.snapshot
    holders = {rows.rv, *snapshot.behind(snapshot.observations[rows.rv]), *rows.given}
    missing = [source.name for source in rows.row_axes if source not in holders]
    advice = (
        f"Give {' and '.join(missing)} for the new rows too"
        if missing
        else "Whatever has a value for each row must be a pm.Data, and have as many as the others"
    )
    return ValueError(f"the new inputs do not fit {rows.name}: {reason.rstrip('.')}. {advice}")


def _check_row_counts(rows: _Rows, shape: Shape, lengths: Mapping[str, int]) -> None:
    """Raise if some new rows were broadcast against old ones."""
    counts = {
        source.name: rows.given[source].shape[axis]
        for source, axis in rows.row_axes.items()
        if source in rows.given and rows.given[source].shape != rows.first.translate(source).shape
    }
    counts |= {dim: length for dim, length in lengths.items() if dim == rows.dim}
    for name, count in counts.items():
        if count != shape[0]:
            raise _misfit(rows, f"{name} has {count} rows, but its parameters have {shape[0]}")


def _check_rows_apart(rows: _Rows, probe: Callable[[], PointDict]) -> None:
    """Raise if new rows would change the density of the old, as centring on their mean does."""
    first = rows.first
    axes = {source: axis for source, axis in rows.row_axes.items() if source in rows.given}
    if not axes:
        return
    observed = first.translate(rows.rv).data
    [factor] = [factor for factor in first.likelihoods if factor.name == rows.name]
    added = max(rows.given[source].shape[axis] for source, axis in axes.items())

    def extended(source: Any, axis: int) -> Array:
        old = first.translate(source).data
        new = rows.given[source] if source in axes else old.take(np.zeros(added, int), axis)
        return np.concatenate([old, new], axis)

    try:
        joined = {source: extended(source, axis) for source, axis in rows.row_axes.items()}
        known = {rv: first.translate(rv) for rv in first.snapshot.observed.values()}
        translate = _translator(first, joined, {})
        translate.known = known | translate.known
        longer = likelihood(first.snapshot, translate, rows.name, resized=True)
    except (ValueError, IndexError):  # the rows cannot grow, so the new ones stand for the old
        return
    before, after = evaluate([factor.log_density, longer.log_density], probe())
    if not np.allclose(after[: len(observed)], before, SAME_DENSITY, equal_nan=True):
        raise NoExactSolution(
            f"the parameters of {rows.name} are computed across its rows, as by centring on their "
            "mean, so they would mean something else at new inputs. Compute such figures in NumPy"
        )
