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
from tableball.expr.terms import conditions
from tableball.factors import Factor
from tableball.graph.across_rows import (
    check_not_pooled,
    same_when_joined,
    same_when_mixed,
    telling_graphs,
)
from tableball.graph.batches import (
    Given,
    check_not_bambi,
    checked_values,
    row_holders,
    support_dims,
)
from tableball.graph.by_label import aligned_data
from tableball.graph.parameters import (
    NEW_GROUP,
    check_indices,
    is_component,
    own_parameters,
    read_by,
    values_behind,
)
from tableball.graph.priors import read_prior
from tableball.graph.reading import Reading
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator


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
    given, coords = _inputs(old, {} if new_data is None else new_data, coords or {})
    relabelled = {
        dim for dim in coords if not np.array_equal(coords[dim], old.coords.get(dim, np.empty(0)))
    }
    lengths = _lengths(first, given, coords)
    _check_priors_unchanged(old, given, {*relabelled, *lengths})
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
            if isinstance(failure, IndexError) and "out of bounds" in str(failure):
                raise ValueError(
                    f"the new inputs do not fit {name}: {failure}. {NEW_GROUP}"
                ) from None
            raise _misfit(rows, str(failure)) from None
        check_indices(first, translate, rv)
        _check_row_counts(rows, value.shape, lengths)
        _check_old_values(rows, relabelled)
        if rows.row_axes and (given or lengths):
            _check_rows_apart(rows, translate, value.shape[0], rows.dim in relabelled, probe)
        others = [x for x in given if x not in rows.row_axes]
        changed = [x for x in others if not np.array_equal(given[x], first.translate(x).data)]
        check_not_pooled(old, rv, changed)
        if prior and given:
            _check_in_range(rows, prior, probe())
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


def _inputs(
    snapshot: Snapshot, new_data: Mapping[str, ArrayLike], coords: Mapping[str, ArrayLike]
) -> tuple[Given, dict[str, ArrayLike]]:
    """Return the new values, and coords that also label whatever was put in the model's order."""
    if not hasattr(new_data, "items"):
        raise TypeError(f"new_data must map names to values, not be a {type(new_data).__name__}")
    for name in new_data:
        if name in snapshot.observed:
            raise ValueError(
                f"{name} is what is predicted, so leave it out. To learn from new values of it, "
                "call update"
            )
        if name not in snapshot.containers:
            check_not_bambi(snapshot)
            raise ValueError(
                f"{name!r} is not a pm.Data; those are {list(snapshot.containers)}. An input that "
                f"is to change must be in the model as pm.Data({name!r}, ...)"
            )
    new_data, reordered = aligned_data(snapshot, new_data, coords)
    given = dict(checked_values(snapshot, name, values) for name, values in new_data.items())
    for container, values in given.items():
        if not values.size or not np.isfinite(values).all():
            raise ValueError(f"the new data for {container.name} must be finite, and not empty")
    return given, {dim: snapshot.coords[dim] for dim in reordered - coords.keys()} | dict(coords)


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


def _check_priors_unchanged(snapshot: Snapshot, given: Given, renewed: set[str]) -> None:
    """Raise if the new inputs would call for new elements of a free variable."""
    for name, rv in snapshot.free.items():
        instead = f"To predict for new ones, add an unobserved copy of {name} to the model"
        if fed := [v.name for v in snapshot.behind(*rv.owner.inputs) if v in given]:
            raise NoExactSolution(f"{fed[0]} feeds the prior of {name}. {instead}")
        for dim in snapshot.dims.get(name, []):
            if dim in renewed:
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
    shapes = [(1,) * (rv.ndim - support_dims(rv))]
    for x, core in own_parameters(rv):
        if is_component(snapshot, x):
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


def _check_old_values(rows: _Rows, relabelled: set[str]) -> None:
    """Raise if the parameters read a container that the new inputs have left behind."""
    snapshot = rows.first.snapshot
    read = read_by(snapshot, rows.rv)
    kept = [v for v in read if v.name in snapshot.containers and v not in rows.given]
    for source in kept:
        dims = snapshot.dims.get(source.name, [rows.dim] if source in rows.row_axes else [])
        if stale := relabelled.intersection(dims):
            raise ValueError(
                f"{min(stale)!r} has new labels, but {source.name} has values for the old ones. "
                f"Give {source.name} for the new rows too"
            )
        for name, other in snapshot.observed.items():
            holds_other = other is not rows.rv and source in values_behind(
                [snapshot.observations[other]]
            )
            if holds_other and not rows.given.keys().isdisjoint(values_behind([other])):
                raise NoExactSolution(
                    f"{rows.name} reads {source.name}, which holds the old observations of {name}. "
                    f"Give {source.name} too, or write {rows.name} in terms of {name} itself"
                )


def _check_rows_apart(
    rows: _Rows, translate: Translator, count: int, relabelled: bool, probe: Callable[[], PointDict]
) -> None:
    """Raise unless each row's parameters are the same whichever rows stand beside it.

    As many rows as before, with no new labels, are the old rows at other inputs.
    """
    first, snapshot = rows.first, rows.first.snapshot
    read, old_count = read_by(snapshot, rows.rv), first.translate(rows.rv).shape[0]
    axes = {
        source: axis
        for source, axis in rows.row_axes.items()
        if source in read
        and (source in rows.given or source in snapshot.observations)
        and translate(source).shape[axis] == count
    }
    are_further = relabelled or count != old_count
    if not axes and not are_further:
        return
    old = {source: first.translate(source).data for source in axes}
    graphs, point = telling_graphs(snapshot, rows.rv), probe()

    def reader(values: Given, length: int) -> Translator:
        lengths = {rows.dim: length} if rows.dim in snapshot.lengths else {}
        observed = {rv: first.translate(rv).data for rv in snapshot.observations}
        return _translator(first, observed | rows.given | values, lengths)

    def figures(values: Given, length: int) -> list[Array]:
        exprs = list(map(reader(values, length), graphs))
        return [np.asarray(x, float) for x in evaluate(exprs, point)]

    def is_apart(new: Given) -> bool:
        if not are_further:
            return same_when_mixed(figures, old, new, axes, count)
        spanned = _spanned(snapshot, reader(old, old_count), rows.rv)[0]
        joined = {v: np.concatenate([old[v], new[v]], axis) for v, axis in axes.items()}
        if _spanned(snapshot, reader(joined, old_count + count), rows.rv)[0] == spanned > 1:
            raise ValueError("the rows cannot grow")
        return same_when_joined(figures, old, new, axes, (old_count, count))

    try:
        apart = all(map(is_apart, _trial_rows(rows, translate, old)))
    except (ValueError, IndexError):
        raise NoExactSolution(
            f"the parameters of {rows.name} are tied to its old rows, by a latent variable for "
            "each row or a covariate that is not a pm.Data. Put covariates in pm.Data, and add an "
            "unobserved copy of such a variable, and of the outcome, to the model"
        ) from None
    if not apart:
        raise NoExactSolution(
            f"the parameters of {rows.name} are computed across its rows, as by centring on their "
            "mean, so they would mean something else at new inputs. Compute such figures in NumPy"
        )


def _trial_rows(rows: _Rows, translate: Translator, old: Given) -> list[Given]:
    """Return the new rows. An outcome that feeds this one is unknown, so try it low and high."""
    given = {v: rows.given[v] for v in old if v in rows.given}
    low, high = dict(given), dict(given)
    for v in old.keys() - given.keys():
        low[v] = np.full(translate(v).shape, old[v].min())
        high[v] = np.full(translate(v).shape, old[v].max() + ("float" in v.dtype))
    return [given] if len(given) == len(old) else [low, high]


def _check_in_range(rows: _Rows, density: Factor, point: PointDict) -> None:
    """Raise if the new inputs put a parameter out of range at a point of the posterior."""
    for condition, binds in conditions(density.log_density):
        if all(variable in point for variable in condition.variables):
            [holds] = evaluate([condition], point)
            if (binds & (holds[..., 0] == 0)).any():
                raise NoExactSolution(
                    f"a parameter of {rows.name} is out of range at the new inputs, such as a "
                    f"negative rate. Check {' and '.join(v.name for v in rows.given)}, or use a "
                    "link that keeps it in range"
                )
