"""Draw a variable given its parents, with PyMC's own generator for it."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.tensor.random.op import RandomVariable

from tableball.errors import NoExactSolution
from tableball.expr.kernels import Array
from tableball.expr.nodes import Point, Shape, evaluate
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator, is_numeric

_BATCHED = (pm.Categorical, pm.Dirichlet, pm.Multinomial, pm.MvNormal)


def draw_forward(snapshot: Snapshot, translate: Translator, rv: Any, *request: Any) -> Array:
    """Return one draw of `rv` for each point, with the batch axis last.

    The request is the variable's shape, the points, how many there are, and a generator.
    """
    try:
        return _draw(snapshot, translate, rv, *request)
    except ValueError as failure:
        raise NoExactSolution(f"{rv} cannot be drawn given its parents: {failure}") from None


def draw_widely(
    snapshot: Snapshot,
    translate: Translator,
    rv: Any,
    shape: Shape,
    point: Point,
    count: int,
    rng: np.random.Generator,
) -> Array:
    """Draw as `draw_forward` does, but from a mixture's components with equal weights."""
    if not isinstance(rv.owner.op, pm.Mixture):
        return draw_forward(snapshot, translate, rv, shape, point, count, rng)
    core, pool = shape[len(shape) - rv.owner.op.ndim_supp :], []
    for component in rv.owner.op.dist_params(rv.owner)[1:]:
        values = draw_widely(
            snapshot, translate, component, translate.shape_of(component), point, count, rng
        )
        pool.append(np.moveaxis(values.reshape(-1, *core, count), -1, 1))
    picks = rng.integers(sum(map(len, pool)), size=(*shape[: len(shape) - len(core)], count))
    return np.moveaxis(np.concatenate(pool)[picks, np.arange(count)], picks.ndim - 1, -1)


def _draw(
    snapshot: Snapshot,
    translate: Translator,
    rv: Any,
    shape: Shape,
    point: Point,
    count: int,
    rng: np.random.Generator,
) -> Array:
    op = rv.owner.op
    if not (
        isinstance(op, RandomVariable) and (not any(op.ndims_params) or isinstance(op, _BATCHED))
    ):
        return _draw_one_by_one(snapshot, translate, rv, point, count, rng)
    size = (count, *shape[: len(shape) - op.ndim_supp])
    symbolic = op.dist_params(rv.owner)
    parameters: list[Array] = []
    for graph, value, core in zip(
        symbolic, evaluate([translate(p) for p in symbolic], point), op.ndims_params, strict=True
    ):
        value = np.moveaxis(value, -1, 0)
        value = np.expand_dims(value, tuple(range(1, 1 + len(size) + core - value.ndim)))
        trials = isinstance(op, pm.Binomial | pm.Multinomial) and not parameters
        parameters.append(
            value if "float" in graph.dtype and not trials else value.astype(np.int64)
        )
    return np.moveaxis(np.asarray(op.rng_fn(rng, *parameters, size), dtype=float), 0, -1)


def _draw_one_by_one(
    snapshot: Snapshot,
    translate: Translator,
    rv: Any,
    point: Point,
    count: int,
    rng: np.random.Generator,
) -> Array:
    behind = snapshot.behind(*rv.owner.inputs)
    shared = [v for v in behind if isinstance(v, SharedVariable)]
    given = [v for v in behind if v in snapshot.transforms or v in snapshot.observations]
    given += [v for v in shared if is_numeric(v)]
    inputs = [v.type() for v in given]
    # The model's own generators must not advance, nor be reseeded.
    generators = {v: pytensor.shared(np.random.default_rng()) for v in shared if not is_numeric(v)}
    graph = clone_replace(rv, dict(zip(given, inputs, strict=True)) | generators)
    function = pm.compile(
        inputs,
        graph,
        random_seed=int(rng.integers(2**63)),
        mode="FAST_COMPILE",
        on_unused_input="ignore",
    )
    values = [
        np.broadcast_to(value, (*value.shape[:-1], count)).astype(v.dtype)
        for v, value in zip(given, evaluate([translate(v) for v in given], point), strict=True)
    ]
    draws = [function(*(value[..., i] for value in values)) for i in range(count)]
    return np.stack(draws, axis=-1).astype(float)
