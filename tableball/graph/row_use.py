"""Whether a model allows other numbers of rows, and whether their order matters to it.

The model is read once with an unusual number of rows. Whatever has a fixed number then fails to
broadcast, and an axis of that length is one of rows.
"""

from collections.abc import Mapping
from enum import Enum, auto
from typing import Any

import numpy as np
from pymc.distributions.custom import CustomDistRV, CustomSymbolicDistRV
from pytensor.compile.ops import TypeCastingOp
from pytensor.graph.traversal import applys_between
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.basic import Alloc, Join
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.math import Dot
from pytensor.tensor.shape import Shape, Shape_i, SpecifyShape
from pytensor.tensor.special import LogSoftmax, Softmax
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor

from tableball.errors import NoExactSolution, NoPosterior
from tableball.expr.kernels import Array
from tableball.graph.other_data import read_with
from tableball.graph.reading import Reading
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import is_numeric, is_random

TRIAL_ROWS = (131, 137)  # primes, so unlikely to be other lengths. One is not the model's own
# Shuffling the rows of their inputs at most shuffles those of their results.
_BLIND_TO_ORDER = (
    *(Elemwise, DimShuffle, CAReduce, Dot, Softmax, LogSoftmax, Alloc),
    *(Shape, Shape_i, SpecifyShape, CheckAndRaise, TypeCastingOp),
)


class RowUse(Enum):
    """What a model makes of the rows along one dim."""

    EXCHANGEABLE = auto()
    ORDERED = auto()  # or not known to be exchangeable
    FIXED = auto()  # in number, by something that the data do not give


def misfit_behind(failure: Exception) -> BaseException | None:
    """Return the disagreement of shapes that made a reading fail, if that was the cause."""
    cause = failure.__cause__ or failure
    return cause if isinstance(cause, ValueError) and not isinstance(cause, NoPosterior) else None


def row_use(
    snapshot: Snapshot, values: Mapping[str, Array], axes: Mapping[str, int], own: int
) -> RowUse:
    """Classify the rows on these axes of one data set's values. The model has `own` of them."""
    rows, trial = next(n for n in TRIAL_ROWS if n != own), dict(values)
    for name, axis in axes.items():
        shape = values[name].shape
        trial[name] = np.resize(values[name], (*shape[:axis], rows, *shape[axis + 1 :]))
    try:
        reading = read_with(snapshot, trial)
    except (NoExactSolution, ValueError, IndexError) as failure:
        return RowUse.FIXED if misfit_behind(failure) else RowUse.ORDERED
    model = reading.snapshot
    graphs = [*model.free.values(), *model.potentials.values(), *model.deterministics.values()]
    graphs += [*model.observed.values(), *model.observations.values()]
    try:
        is_blind = all(_is_blind(reading, step, rows) for step in applys_between([], graphs))
    except (NoExactSolution, ValueError, IndexError):
        is_blind = False
    return RowUse.EXCHANGEABLE if is_blind else RowUse.ORDERED


def _is_blind(reading: Reading, step: Any, rows: int) -> bool:
    """Say whether an operation surely treats each row alike, wherever that row is."""

    def row_axes(v: Any) -> list[int]:
        shape = reading.translate(v).shape if is_numeric(v) else ()
        return [axis for axis, length in enumerate(shape) if length == rows]

    op = step.op.core_op if isinstance(step.op, Blockwise) else step.op
    if isinstance(op, _BLIND_TO_ORDER):
        return True
    takes, gives = any(map(row_axes, step.inputs)), any(map(row_axes, step.outputs))
    if is_random(step):  # a density that the user wrote may read across rows
        return not (gives and isinstance(op, CustomDistRV | CustomSymbolicDistRV))
    if takes != gives:
        return False
    if isinstance(op, Subtensor | AdvancedSubtensor):
        picked = [op.idx_list[k] for k in row_axes(step.inputs[0]) if k < len(op.idx_list)]
        return all(index == slice(None) for index in picked)
    return not takes or isinstance(op, Join)
