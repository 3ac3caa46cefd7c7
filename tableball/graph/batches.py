"""The rows of a model's data, and new ones read as fresh copies of its likelihoods."""

from collections.abc import Callable, Mapping, Set
from dataclasses import replace
from typing import Any

import numpy as np
import pymc as pm
from numpy.typing import ArrayLike
from pymc.distributions.distribution import PartialObservedRV
from pymc.variational.minibatch_rv import MinibatchRandomVariable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Cast

from tableball.errors import NoExactSolution, NoPosterior
from tableball.expr.incidence import incidence, starts_of
from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, Variable, constant, evaluate
from tableball.expr.ranges import Range
from tableball.expr.terms import conditions
from tableball.factors import Factor
from tableball.graph.by_label import aligned_data
from tableball.graph.parameters import check_indices
from tableball.graph.reading import Reading, digest_of, likelihood
from tableball.graph.shared_dims import in_model_order, shared_dims
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator
from tableball.text import SHOWN_DIGITS, short

type Given = dict[Any, Any]
"""New values for `pm.Data` containers and observed variables."""

_ONE_ROW = (pm.Multinomial, pm.DirichletMultinomial, pm.Dirichlet)
_ROWS = 5  # of unknown values, which are enough to show that one row's density reads another row
_TELLING_ROWS = 4  # on fewer, a computation across rows may well agree with one within them
SAME_DENSITY = 1e-9  # the relative difference that rounding can make
_AGAIN = "Solve the model again with all the data"


def rows_of(reading: Reading, factor: Factor) -> tuple[Array, int]:
    """Return the row of each term of an observed variable's log density, and the rows in all."""
    snapshot, shape = reading.snapshot, factor.log_density.shape
    rv, name = snapshot.observed[factor.name], factor.name.removesuffix("_observed")
    missing = snapshot.free.get(f"{name}_unobserved")
    kept_whole = isinstance(rv.owner.op, PartialObservedRV) and support_dims(rv)
    if missing is None or name not in snapshot.deterministics or kept_whole:
        return (np.indices(shape, sparse=True)[0], shape[0]) if shape else (np.array(0), 1)
    # PyMC flattens data that have gaps. Its Deterministic puts each value back in its place.
    marks = {v: constant(np.full(reading.translate(v).shape, v is rv)) for v in (rv, missing)}
    seen = Translator(snapshot.data, marks)(snapshot.deterministics[name]).data
    return np.nonzero(seen)[0].reshape(*shape, -1)[..., 0], len(seen)


def row_holders(first: Reading, name: str) -> tuple[str | None, dict[Any, int]]:
    """Return the dim of an observed variable's rows, and their axis in all that holds them."""
    observed = _Observed(first, name, {})
    return observed.dim, observed.row_axes


def read_batch(
    reading: Reading,
    new_data: Mapping[str, ArrayLike],
    coords: Mapping[str, ArrayLike],
    probe: Callable[[], PointDict],
) -> Reading:
    """Return the reading with new data, whose likelihoods are just the fresh copies.

    `probe` gives a few possible values of the free variables.
    """
    if not hasattr(new_data, "items"):
        raise TypeError(f"new_data must map names to values, not be a {type(new_data).__name__}")
    first = reading.first or reading
    snapshot = first.snapshot
    new_data, _ = aligned_data(snapshot, new_data, coords)
    given = dict(checked_values(snapshot, name, values) for name, values in new_data.items())
    observed = [_Observed(first, name, given) for name in snapshot.observed]
    observed = [each for each in observed if not given.keys().isdisjoint(each.holders)]
    shared = shared_dims(snapshot, coords)
    given = in_model_order(snapshot, given, shared)
    observed = [_Observed(first, each.name, given) for each in observed] if shared else observed
    sound = not shared and frozenset(given) in first.checked
    if not sound:
        _check_uses(snapshot, given, observed, shared.keys())
    batch = _with_data(first, given, observed)
    for each in observed:
        each.check_rows(batch)
        if each.dim in shared:
            each.check_same_rows(batch)
    factors = [each.factor(batch) for each in observed]
    for each in observed:
        check_indices(first, batch, each.rv)
    if not sound:
        point = probe()
        # Rows of the same elements are a second copy of the first, and not more rows after them.
        settled = [each.check_separate(point) for each in observed if each.dim not in shared]
        if all(settled) and not shared:
            first.checked.add(frozenset(given))
    for each, factor in zip(observed, factors, strict=True):
        each.check_possible(factor, batch)
    lengths = {each.dim: batch(each.rv).shape[0] for each in observed if each.dim}
    labels = {dim: values for dim, values in snapshot.coords.items() if dim not in lengths}
    for dim, values in coords.items():
        if dim in shared:
            labels[dim] = snapshot.coords[dim]
            continue
        labels[dim] = np.asarray(values)
        if len(labels[dim]) != lengths.get(dim):
            raise ValueError(
                f"coords has {len(labels[dim])} labels for {dim!r}, but the new rows are {lengths}"
            )
    return replace(
        first,
        snapshot=replace(snapshot, coords=labels),
        translate=batch,
        likelihoods=factors,
        first=first,
        digest=reading.digest + digest_of(batch(each.rv) for each in observed),
    )


def check_not_bambi(snapshot: Snapshot) -> None:
    """Raise for a Bambi model, whose inputs cannot be named."""
    if snapshot.meanings or snapshot.attrs:
        raise ValueError(
            "a Bambi model holds its data as constants. To predict for new rows, call "
            "model.predict(post.sample(), data=...). To learn from them, solve with all the data"
        )


def checked_values(snapshot: Snapshot, name: str, values: ArrayLike) -> tuple[Any, Array]:
    """Return the graph that a name stands for, and its new values as floats."""
    target = snapshot.containers.get(name, snapshot.observed.get(name))
    if target is None:
        check_not_bambi(snapshot)
        known = [*snapshot.containers, *snapshot.observed]
        raise ValueError(f"{name!r} is not a pm.Data or an observed variable; those are {known}")
    try:
        array = np.ma.array(values, dtype=float, copy=True).filled(np.nan)
    except (TypeError, ValueError) as failure:
        raise ValueError(f"the new data for {name} are not numbers: {failure}") from None
    if np.isnan(array).any():
        raise ValueError(f"the new data for {name} have missing values: leave those rows out")
    if "float" not in target.dtype and (array != np.floor(array)).any():
        advice = f". For fractions, build the model with floats in pm.Data({name!r}, ...)"
        raise ValueError(
            f"the new data for {name} must be whole numbers, like the old"
            + (advice if name in snapshot.containers else "")
        )
    if name in snapshot.observed:
        graph = snapshot.observations[target]
        if graph.owner and isinstance(getattr(graph.owner.op, "scalar_op", None), Cast):
            [graph] = graph.owner.inputs
        if graph in snapshot.data:
            target = graph  # so that whatever else reads the container sees the new rows too
    if array.ndim == target.ndim - 1:  # a single row
        array = array[None]
    was_one_row = target in snapshot.observations and target.ndim == support_dims(target)
    several = was_one_row and array.ndim == target.ndim + 1
    if array.ndim != target.ndim and not several:
        raise ValueError(
            f"the new data for {name} have shape {array.shape}, but the old have {target.ndim} axes"
        )
    return target, array


def support_dims(rv: Any) -> int:
    """Return how many axes one observation has."""
    return int(getattr(rv.owner.op, "ndim_supp", 0))


class _Observed:
    """An observed variable of the model as it was first solved, and the data that it reads."""

    def __init__(self, first: Reading, name: str, given: Given) -> None:
        snapshot = first.snapshot
        self.first, self.name, self.rv, self.given = first, name, snapshot.observed[name], given
        dims = snapshot.dims.get(name)
        self.dim = dims[0] if dims and self.rv.ndim > support_dims(self.rv) else None
        self.holders = [self.rv, *ancestors([snapshot.observations[self.rv]])]
        behind = snapshot.behind(*self.rv.owner.inputs, snapshot.observations[self.rv])
        self.sources = [
            v for v in behind if v.name in snapshot.containers or v in snapshot.observations
        ]
        axes = {source: self._row_axis(source) for source in [self.rv, *self.sources]}
        self.row_axes = {source: axis for source, axis in axes.items() if axis is not None}

    def _row_axis(self, source: Any) -> int | None:
        rows = self.first.translate(self.rv).shape[: self.rv.ndim - support_dims(self.rv)][:1]
        dims = self.first.snapshot.dims.get(source.name)
        if self.dim and dims and None not in dims:
            return dims.index(self.dim) if self.dim in dims else None
        shape = self.first.translate(source).shape
        return shape.index(rows[0]) if rows and rows[0] in shape else None

    def factor(self, batch: Translator) -> Factor:
        """Return the likelihood of a batch."""
        old, new = self.first.translate(self.rv).shape, batch(self.rv).shape
        try:
            factor = likelihood(self.first.snapshot, batch, self.name, resized=old != new)
        except (ValueError, IndexError) as failure:
            raise self._misfit(f"its observations have shape {new}, and {failure}") from None
        if old != new and factor.log_density.shape != new[: len(new) - support_dims(self.rv)]:
            raise self._misfit(
                f"its observations have shape {new}, and its parameters {factor.log_density.shape}"
            )
        return factor

    def _misfit(self, reason: str) -> ValueError:
        return ValueError(f"the new data do not fit {self.name}: {reason}")

    def check_rows(self, batch: Translator) -> None:
        """Raise unless everything that holds rows has as many as there are new observations."""
        for source, axis in self.row_axes.items():
            if source in self.given:
                expected = list(self.first.translate(source).shape)
                expected[axis] = batch(self.rv).shape[0]
                if (shape := self.given[source].shape) != tuple(expected):
                    raise self._misfit(
                        f"{source.name} has shape {shape}, and should have {tuple(expected)}"
                    )

    def check_same_rows(self, batch: Translator) -> None:
        """Raise unless there is a new row for each old one."""
        old, new = self.first.translate(self.rv).shape[0], batch(self.rv).shape[0]
        if old != new:
            raise self._misfit(f"it has {new} rows, and {self.dim} has {old} labels")

    def check_possible(self, factor: Factor, batch: Translator) -> None:
        """Raise if the data alone rule out a new observation, and show the data that do."""
        for condition, binds in conditions(factor.log_density):
            if condition.variables or not (broken := binds & (condition.data == 0)).any():
                continue
            values = batch(self.rv).data
            place = np.argwhere(broken)[0].tolist() if broken.shape == values.shape else []
            settings = ""
            for source in self.sources:
                if source not in self.holders and batch(source).size == 1:
                    settings += f", with {source.name} = {short(batch(source).data, SHOWN_DIGITS)}"
                    if source not in self.given:
                        settings += " (the model's own value, since the new data give none)"
            value = short(values[*place], SHOWN_DIGITS)
            raise NoPosterior(
                f"the new observation {self.name}{place or ''} = {value} is "
                f"impossible under its {type(self.rv.owner.op).__name__.removesuffix('RV')} "
                f"likelihood{settings}. It is out of range, or a parameter is: check the new data"
            )

    def check_separate(self, point: PointDict) -> bool:
        """Raise unless rows have the same densities together as apart.

        This catches centring on the mean, lags, and parameters that are tied to the old rows.
        Returns whether that is sure to hold for later batches too.
        """
        axes = {source: axis for source, axis in self.row_axes.items() if source in self.given}
        if not axes:
            return True
        joined = {
            v: np.concatenate([self.first.translate(v).data, self.given[v]], axis)
            for v, axis in axes.items()
        }

        def densities(start: int, stop: int | None) -> Array:
            # A container with no rows is a setting, such as a noise, and keeps its new value.
            rows = {
                v: joined[v][(slice(None),) * axis + (slice(start, stop),)]
                for v, axis in axes.items()
            }
            factor = self.factor(_with_data(self.first, {**self.given, **rows}, [self]))
            [logs] = evaluate([factor.log_density], point)
            return np.broadcast_to(
                logs, (*logs.shape[:-1], max((x.shape[-1] for x in point.values()), default=1))
            )

        try:
            together = densities(0, None)
            old_rows = self.first.translate(self.rv).shape[0]
            cuts = {1, old_rows} - {len(together)}
            apart = (np.concatenate([densities(0, cut), densities(cut, None)]) for cut in cuts)
            separate = all(np.allclose(x, together, SAME_DENSITY, equal_nan=True) for x in apart)
        except (ValueError, IndexError):
            separate = False
        if not separate:
            raise NoExactSolution(
                f"the parameters of {self.name} are tied to its old rows: "
                "by a latent variable for each row, "
                f"a covariate that is not a pm.Data, or a computation across rows. {_AGAIN}"
            )
        return len(together) >= _TELLING_ROWS and self._is_rowwise(axes)

    def _is_rowwise(self, axes: Mapping[Any, int]) -> bool:
        """Say whether, with unknown values in a few rows, each density reads its own row alone."""
        stand_ins, rows = {}, []
        for source, axis in axes.items():
            shape = tuple(_ROWS if i == axis else n for i, n in enumerate(self.given[source].shape))
            stand_ins[source] = Variable(
                source.name, shape, Range(integer="float" not in source.dtype)
            )
            rows.append(np.indices(shape)[axis].ravel())
        try:
            log_density = self.factor(
                _with_data(self.first, self.given | stand_ins, [self])
            ).log_density
            links = incidence(log_density, *starts_of(list(stand_ins.values()))).tocoo()
        except (NoExactSolution, ValueError):
            return False
        row_of_density = links.row // (log_density.size // _ROWS)
        row_that_it_reads = np.concatenate(rows)[links.col]
        return bool((row_of_density == row_that_it_reads).all())


def _check_uses(
    snapshot: Snapshot, given: Given, observed: list[_Observed], shared: Set[str]
) -> None:
    """Raise unless the named data are whole rows of likelihoods, and nothing else reads them."""
    if not observed:
        raise ValueError(
            f"the new data hold no observations; give some for one of {list(snapshot.observed)}"
        )
    changed = {*given, *(each.rv for each in observed)}
    for name, graph in (snapshot.free | snapshot.potentials).items():
        inputs = graph.owner.inputs if name in snapshot.free else [graph]
        if fed := [v.name for v in snapshot.behind(*inputs) if v in changed]:
            target = f"the prior of {name}" if name in snapshot.free else name
            raise NoExactSolution(f"{fed[0]} feeds {target}. {_AGAIN}")
    for each in observed:
        op = each.rv.owner.op
        coupled = support_dims(each.rv) == each.rv.ndim > 0 and not isinstance(op, _ONE_ROW)
        if coupled or isinstance(op, MinibatchRandomVariable | PartialObservedRV):
            raise NoExactSolution(f"the likelihood of {each.name} ties its rows together. {_AGAIN}")
        for holder in given.keys() & set(each.holders[1:]) - each.row_axes.keys():
            if (
                holder.ndim != each.rv.ndim
                or each.row_axes
                or (holder.ndim and not support_dims(each.rv))
            ):
                raise NoExactSolution(
                    f"{each.name} is computed across rows of {holder.name}. {_AGAIN}"
                )
        for name in snapshot.free:
            if each.dim and each.dim not in shared and each.dim in snapshot.dims.get(name, []):
                raise NoExactSolution(
                    f"{name} is a latent variable for each row of {each.name}. {_AGAIN}. "
                    "If the new rows are of the same elements, repeat all their labels in "
                    f"coords={{{each.dim!r}: [...]}}, or pick elements with a pm.Data index"
                )
        for source in (
            each.row_axes.keys() - changed - set(each.holders if each.rv in given else ())
        ):
            raise ValueError(
                f"{source.name} holds rows of {each.name}, so the new data must give it too"
            )
    for source in given.keys() - {v for each in observed for v in [each.rv, *each.sources]}:
        raise ValueError(
            f"{source.name} plays no part in the new observations of {observed[0].name}: "
            "leave it out, or give the observations that it belongs to"
        )


def _with_data(first: Reading, given: Given, observed: list[_Observed]) -> Translator:
    snapshot = first.snapshot
    known = {
        rv: first.translate(rv) for rv in [*snapshot.free.values(), *snapshot.observed.values()]
    }
    values = {target: constant(array) for target, array in given.items()}
    for each in observed:
        known[each.rv] = values.get(each.rv) or Translator(first.translate.data, values)(
            snapshot.observations[each.rv]
        )
        if each.dim:
            known[snapshot.lengths[each.dim]] = constant(known[each.rv].shape[0])
    return Translator(first.translate.data, known | first.from_ingredients | values)
