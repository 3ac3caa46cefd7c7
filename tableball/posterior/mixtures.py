"""The marginal of an eliminated variable: its conditional law, mixed over the outer variables."""

from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from tableball.errors import NoExactSolution
from tableball.exact.part import Part
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Point
from tableball.laws.law import Law
from tableball.laws.mixture import Mixture
from tableball.quadrature.measure import Nodes
from tableball.quadrature.moments import moments

MAX_CELLS = 300_000_000  # elements times nodes

type Conditional = Callable[[Point], Sequence[Any]]
"""Returns a SciPy family followed by its arguments, given the outer variables."""


def mixed(part: Part, conditional: Conditional, size: int) -> Law:
    """Return the law of `size` elements, from their law given the part's outer variables."""
    law = Mixed(part, conditional, size)
    return law if part.measure.axes else law.mixture


class Mixed(Law):
    """A mixture over quadrature nodes, which are refined until each kind of query has settled."""

    def __init__(self, part: Part, conditional: Conditional, size: int) -> None:
        self._part, self._conditional, self._size = part, conditional, size
        self._family: Any = None

    def _arguments(self, point: Point) -> Array:
        self._family, *arguments = self._conditional(point)
        return np.stack([flatten(x, 1) for x in np.broadcast_arrays(*arguments)])

    def _at(self, nodes: Nodes) -> Mixture:
        if self._part.measure.axes:  # the lightest nodes cannot move a probability
            order = np.argsort(nodes.log_weights)
            slight = 1e-14 if len(self._part.measure.axes) <= 2 else 1e-7
            kept = np.sort(order[np.cumsum(nodes.weights[order]) > slight])
            nodes = Nodes(*(field[..., kept] for field in nodes))
        if self._size * len(nodes.state) > MAX_CELLS:
            raise NoExactSolution(
                f"it has {self._size:,} elements at each of {len(nodes.state):,} nodes, "
                f"and the budget is {MAX_CELLS:,} in all"
            )
        arguments = self._part.at(self._arguments, nodes, self._size)
        return Mixture(self._family, list(arguments), nodes.weights)

    @cached_property
    def mixture(self) -> Mixture:
        """The mixture on nodes close enough that its components overlap, and do not form a comb."""

        def gap(first: Mixture, second: Mixture) -> float:
            points = second.landmarks(np.arange(self._size), 7)
            query = np.tile(np.arange(self._size), len(points)), points.ravel(), False
            return float(np.abs(first.tail(*query) - second.tail(*query)).max())

        mixture, self._error = self._part.measure.settle(self._at, gap)
        return mixture

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return self.mixture.accuracy(elements) + self._error

    @cached_property
    def _moments(self) -> Array:
        def conditional(u: Array, state: Array) -> Array:
            arguments = self._arguments(self._part.point(u, state))
            return np.stack(self._family.stats(*arguments))

        return np.stack(moments(self._part.measure, conditional, self._size))

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        return self._moments[:, elements]

    def support(self, elements: Array) -> Array:
        """Return the bounds."""
        return self.mixture.support(elements)

    def tail(self, elements: Array, x: Array, upper: bool) -> Array:
        """Return the probability on one side."""
        return self.mixture.tail(elements, x, upper)

    def density(self, elements: Array, x: Array) -> Array:
        """Return the density."""
        return self.mixture.density(elements, x)

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        return self.mixture.entropy(elements)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return self.mixture.ppf(elements, q)
