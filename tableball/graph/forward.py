"""Draw a variable given its parents, with PyMC's own generator for it."""

from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.replace import clone_replace
from pytensor.tensor.random.op import RandomVariable

from tableball.errors import NoExactSolution, reworded
from tableball.expr.kernels import Array
from tableball.expr.nodes import PointDict, Shape, evaluate
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator, is_numeric

_BATCHED = (pm.Categorical, pm.Dirichlet, pm.Multinomial, pm.MvNormal)


class Forward(NamedTuple):
    """A random variable of this shape, in a model that has been read."""

    snapshot: Snapshot
    translate: Translator
    rv: Any
    shape: Shape

    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> Array:
        """Return one draw for each of `count` points, with the batch axis last."""
        op = self.rv.owner.op
        batched = isinstance(op, RandomVariable) and (
            not any(op.ndims_params) or isinstance(op, _BATCHED)
        )
        try:
            return (self._all_at_once if batched else self._one_by_one)(point, count, rng)
        except NoExactSolution as refusal:
            cause = f"{self.rv} cannot be drawn given its parents: {refusal}"
            raise reworded(refusal, cause) from None
        except Exception as failure:
            cause = f"{self.rv} cannot be drawn given its parents: {failure}"
            raise NoExactSolution(cause) from None

    def stratified_draw(self, point: PointDict, count: int, rng: np.random.Generator) -> Array:
        """Draw as `draw` does, but from a mixture's components with equal weights."""
        owner = self.rv.owner
        if not isinstance(owner.op, pm.Mixture):
            return self.draw(point, count, rng)
        split, pool = len(self.shape) - owner.op.ndim_supp, []
        for rv in owner.op.dist_params(owner)[1:]:
            values = self._replace(rv=rv, shape=self.translate.shape_of(rv)).stratified_draw(
                point, count, rng
            )
            pool.append(np.moveaxis(values.reshape(-1, *self.shape[split:], count), -1, 1))
        picks = rng.integers(sum(map(len, pool)), size=(*self.shape[:split], count))
        return np.moveaxis(np.concatenate(pool)[picks, np.arange(count)], picks.ndim - 1, -1)

    def _all_at_once(self, point: PointDict, count: int, rng: np.random.Generator) -> Array:
        op = self.rv.owner.op
        size = (count, *self.shape[: len(self.shape) - op.ndim_supp])
        graphs = op.dist_params(self.rv.owner)
        values = evaluate([*map(self.translate, graphs)], point)
        parameters: list[Array] = []
        for graph, value, core in zip(graphs, values, op.ndims_params, strict=True):
            value = np.moveaxis(value, -1, 0)
            value = np.expand_dims(value, tuple(range(1, 1 + len(size) + core - value.ndim)))
            trials = isinstance(op, pm.Binomial | pm.Multinomial) and not parameters
            whole = trials or "float" not in graph.dtype
            parameters.append(value.astype(np.int64) if whole else value)
        return np.moveaxis(np.asarray(op.rng_fn(rng, *parameters, size), dtype=float), 0, -1)

    def _one_by_one(self, point: PointDict, count: int, rng: np.random.Generator) -> Array:
        snapshot = self.snapshot
        behind = snapshot.behind(*self.rv.owner.inputs)
        shared = [v for v in behind if isinstance(v, SharedVariable)]
        given = [v for v in behind if v in snapshot.transforms or v in snapshot.observations]
        given += filter(is_numeric, shared)
        inputs = {v: v.type() for v in given}
        # The model's own generators must not advance, nor be reseeded.
        fresh = {v: pytensor.shared(np.random.default_rng()) for v in shared if not is_numeric(v)}
        function = pm.compile(
            list(inputs.values()),
            clone_replace(self.rv, inputs | fresh),
            random_seed=int(rng.integers(2**63)),
            mode="FAST_COMPILE",
            on_unused_input="ignore",
        )
        values = [
            np.broadcast_to(value, (*value.shape[:-1], count)).astype(v.dtype)
            for v, value in zip(given, evaluate([*map(self.translate, given)], point), strict=True)
        ]
        draws = [function(*(value[..., i] for value in values)) for i in range(count)]
        return np.stack(draws, axis=-1).astype(float)
