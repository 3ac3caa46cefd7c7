"""The steps that evaluate some expressions, put in order once and then run on many batches.

A small batch spends its time in Python, so each step's kernel is looked up beforehand. A large one
spends it on fresh memory, so a result is written over an argument that nothing more needs.
"""

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from tableball import effort
from tableball.expr.kernels import TURNS_PER_STEP, Array, is_arithmetic, kernel_for

LARGE_CELLS = 2**12  # a smaller array is quicker to make than to check for reuse

type Review = Callable[[Array, int], Array]
"""Takes a step's value and its place, and returns the value to go on with."""


class Operation(Protocol):
    """What is read here of an `Expr`, which cannot be imported since it is built on this module."""

    op: str
    data: Any

    @property
    def args(self) -> tuple[Self, ...]:
        """Its arguments."""


class _Step(NamedTuple):
    kernel: Callable[..., Array]
    args: tuple[int, ...]
    place: int
    finished: list[int]  # the places that no later step reads
    spare: int | None  # one of those, whose array nothing else can refer to
    is_reviewed: bool


class Schedule:
    """Steps that read and write a list of arrays, with a place in it for each node.

    Parameters
    ----------
    nodes : sequence
        The outputs and all that is behind them, arguments first.
    outputs : sequence
    given : container
        The nodes whose values come with each batch, as those of the variables do.
    reviewed : container of int
        The places of the nodes whose values the caller must see before they are used.
    batch : int
        The number of batch axes.

    Attributes
    ----------
    inputs : list of int
        The places of the given nodes.
    """

    def __init__[E: Operation](
        self,
        nodes: Sequence[E],
        outputs: Sequence[E],
        given: Container[E],
        reviewed: Container[int],
        batch: int,
    ) -> None:
        places = {node: place for place, node in enumerate(nodes)}
        self._outputs = [places[output] for output in outputs]
        self._constants: list[Array | None] = [None] * len(nodes)
        self.inputs: list[int] = []
        computed = []
        for place, node in enumerate(nodes):
            if node in given or node.op == "variable":
                self.inputs.append(place)
            elif node.op == "constant":
                self._constants[place] = node.data[(..., *[None] * batch)]
            else:
                computed.append(node)
        last_use = {arg: node for node in computed for arg in node.args}
        # An array may be written over only if arithmetic made it, and only arithmetic reads it.
        # Any other operation may return a view of its argument, or keep it.
        arithmetic = {node for node in computed if is_arithmetic(node.op, node.data)}
        exposed = {arg for node in computed if node not in arithmetic for arg in node.args}
        private = arithmetic - exposed
        for output in outputs:
            last_use.pop(output, None)
        self._steps = []
        for node in computed:
            finished = [arg for arg in node.args if last_use.get(arg) is node]
            spares = [places[arg] for arg in finished if arg in private]
            self._steps.append(
                _Step(
                    kernel_for(node.op, node.data, batch),
                    tuple([places[arg] for arg in node.args]),
                    places[node],
                    [places[arg] for arg in finished],
                    spares[0] if spares else None,
                    places[node] in reviewed,
                )
            )

    def run(self, inputs: Sequence[Array], review: Review) -> list[Array]:
        """Return the outputs, given a value for each of the inputs."""
        values: list = self._constants.copy()
        for place, value in zip(self.inputs, inputs, strict=True):
            values[place] = value
        cells = 0
        for kernel, places, place, finished, spare, is_reviewed in self._steps:
            args = [values[arg] for arg in places]
            out = None if spare is None else values[spare]
            if (
                out is not None
                and out.size > LARGE_CELLS
                and out.shape == np.broadcast(*args).shape
            ):
                value = kernel(*args, out=out)
            else:
                value = np.asarray(kernel(*args), dtype=float)
            values[place] = review(value, place) if is_reviewed else value
            cells += value.size
            for arg in finished:
                values[arg] = None
        effort.spend(cells, 1 + len(self._steps) // TURNS_PER_STEP)
        return [values[place] for place in self._outputs]
