"""Let the variables of one block share the work of finding their conditionals.

A Gaussian block is factorised at every node, whichever of its variables is asked about. So all of
them are found together, and kept for the others. That holds even for a lone query, so that no
answer depends on the order of the questions.
"""

from hashlib import sha256

import numpy as np

from tableball import memory
from tableball.blocks.contract import Block, Conditional
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, Variable, in_order
from tableball.solving.part import Part

KEPT_SHARE = 4  # of `memory.cells_at_once`, for all that is kept
PASSES = 8  # cells for each element and node: two arguments, on two levels, for moments and cdf


class SharedConditionals:
    """The conditionals of one solution's blocks."""

    def __init__(self) -> None:
        self._wholes: dict[Block, Conditional | None] = {}
        self._kept: dict[tuple[Block, bytes], Array] = {}  # by a digest of the points
        self._cells = 0

    def of(self, part: Part, block: Block, expr: Expr) -> Conditional | None:
        """Return what `block.conditional` would."""
        has_others = len(block.variables) > 1 and bool(part.measure.axes)
        if not (isinstance(expr, Variable) and expr in block.variables and has_others):
            return block.conditional(expr)
        if block not in self._wholes:
            self._wholes[block] = self._of_whole(part, block)
        if (whole := self._wholes[block]) is None:
            return block.conditional(expr)
        start = sum(v.size for v in block.variables[: block.variables.index(expr)])
        own = slice(start, start + expr.size)
        return whole._replace(arguments=lambda point: whole.arguments(point)[:, own])

    def _of_whole(self, part: Part, block: Block) -> Conditional | None:
        """Return a conditional of all the variables that keeps its results, if those are small."""
        size, outer = sum(v.size for v in block.variables), in_order(part.outer)
        if PASSES * size * len(part.measure.nodes(1).state) > KEPT_SHARE * memory.cells_at_once():
            return None
        if (whole := block.conditional(layout.concat(block.variables))) is None:
            return None

        def arguments(point: PointDict) -> Array:
            values = np.concatenate([point[variable].ravel() for variable in outer])
            key = block, sha256(values).digest()
            if (result := self._kept.get(key)) is None:
                result = whole.arguments(point)
                if self._cells + result.size <= KEPT_SHARE * memory.cells_at_once():
                    self._kept[key], self._cells = result, self._cells + result.size
            return result

        return whole._replace(arguments=arguments)
