"""Read a node of a Bayesian network: a scalar Categorical whose `p` is a row of a fixed table.

Its log density is one entry of the table's log. To read its operations one by one would take longer
than to solve a small network, so it is read whole. Anything that is in doubt, such as an index that
may be out of range, is left to the general reader.
"""

from math import inf, log
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.subtensor import Subtensor

from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, constant
from tableball.expr.ranges import Range
from tableball.graph.densities import rows_sum_to_one
from tableball.graph.translate import Translator

_log_of_zeros_too = np.errstate(divide="ignore")(np.log)


class ConditionalTable(NamedTuple):
    """Probabilities, with an axis for each parent and a last one for the variable's own state."""

    table: Expr  # a constant
    parents: list[Expr]

    @property
    def states(self) -> Range:
        """The values of the variable."""
        return Range(0.0, self.table.shape[-1] - 1.0, integer=True)

    def log_density(self, value: Expr) -> Expr:
        """Return the log probability of a value, which must be an index of the last axis."""
        indices = [*self.parents, value]
        free = [index for index in indices if index.variables]
        chances: Array = self.table.data
        if len(free) < len(indices):  # the evidence picks a slice
            key = [slice(None) if x.variables else int(x.data) for x in indices]
            chances = chances[*key, ...]
        low, high, *_ = self.table.range
        logs = np.log(chances) if low else _log_of_zeros_too(chances)
        if not free:
            return constant(logs)
        # `node` would work out ranges and look for an equal node. Neither is needed here.
        bounds, cell = Range(log(low) if low else -inf, log(high)), free[0]
        if len(free) > 1:
            cell = Expr("ravel", tuple(free), logs.shape, (), Range(0.0, logs.size - 1.0, True))
        flat = Expr("constant", (), logs.ravel(), (logs.size,), bounds)
        return Expr("lookup", (flat, cell), None, (), bounds)


def conditional_table(rv: Any, translate: Translator) -> ConditionalTable | None:
    """Return a variable's table and parents, if it is a node of a network and they are valid."""
    if type(rv.owner.op) is not pm.Categorical.rv_type or rv.type.ndim:
        return None
    [p] = rv.owner.op.dist_params(rv.owner)
    source, *indices = p.owner.inputs if _picks_a_row(p.owner) else [p]
    if source.owner is not None:
        return None
    table = translate(source)
    if table.variables or table.range.low < 0 or not (table.size and rows_sum_to_one(table.data)):
        return None
    parents = [translate(_as_tensor(index)) for index in indices]
    return ConditionalTable(table, parents) if all(map(is_index, parents, table.shape)) else None


def is_index(x: Expr, length: int) -> bool:
    """Say whether this is a scalar variable or a number that always lies on an axis."""
    low, high, integer, _ = x.range
    is_plain = type(x) is Variable or x.op == "constant"
    return is_plain and not x.shape and integer and low >= 0 and high < length


def _picks_a_row(owner: Any) -> bool:
    """Say whether an operation has one scalar index for each axis in turn, but the last."""
    if owner is None or type(owner.op) is not Subtensor:
        return False
    return owner.op.idx_list == tuple(range(owner.inputs[0].type.ndim - 1))


def _as_tensor(index: Any) -> Any:
    is_wrapped = index.owner is not None and type(index.owner.op) is ScalarFromTensor
    return index.owner.inputs[0] if is_wrapped else index
