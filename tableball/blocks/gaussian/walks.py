"""Recognise a random walk that is written as the cumulative sum of its steps.

Each position of such a walk depends on all the steps before it, so its matrix is dense. With the
positions as the unknowns, each step is a difference of two, and the matrix is banded. `AffineSpace`
makes that change of variables.
"""

from collections.abc import Sequence

from tableball.blocks.gaussian.sparse_qr.ordering import FEW_UNKNOWNS
from tableball.expr.nodes import Variable, ancestry
from tableball.expr.terms import Term

# Of a walk's steps, that a variable must supply. The others may be a start that is joined on.
LEAST_SHARE_OF_STEPS = 1 / 2


def find_walks(variables: Sequence[Variable], squares: Sequence[Term]) -> dict[Variable, int]:
    """Return the variables that are the steps of a long walk, each with the axis of that walk.

    A wrong guess costs only time, since the change of variables is valid for any variable.
    """
    walks = {}
    for walk in ancestry(square.base for square in squares):
        if walk.op != "cumsum":
            continue
        axis = walk.data
        too_few = max(FEW_UNKNOWNS, LEAST_SHARE_OF_STEPS * walk.shape[axis])
        for variable in walk.variables.intersection(variables):
            if len(variable.shape) == len(walk.shape) and variable.shape[axis] > too_few:
                walks[variable] = axis
    return walks
