"""The marginal of an eliminated variable: its conditional law, mixed over the outer variables."""

from copy import copy
from functools import cached_property
from math import prod
from typing import Any

import numpy as np

from tableball import memory
from tableball.blocks.contract import Conditional
from tableball.expr.kernels import Array
from tableball.integrate.measure import Nodes
from tableball.integrate.moments import Growth, moments
from tableball.marginals.distribution import Distribution
from tableball.marginals.mixture import Mixture
from tableball.solving.part import Part

LANDMARKS = 7  # points at which two mixtures are compared, for each element
POWER_TAILS = ("pareto", "invgamma", "gengamma")  # the families whose shape can cost a moment


def mixed(part: Part, conditional: Conditional, size: int) -> Distribution:
    """Return the law of `size` elements, from their law given the part's outer variables."""
    law = Mixed(part, conditional, size)
    if part.measure.axes:
        return law
    # A small law stands alone, so that its part need not be kept.
    return mixture if memory.is_slight((mixture := law.mixture).nbytes) else law


class Mixed(Distribution):
    """A mixture over quadrature nodes, which are refined until each kind of query has settled."""

    def __init__(self, part: Part, conditional: Conditional, size: int) -> None:
        self._part, self._conditional, self._size = part, conditional, size
        self._family, self._arguments = conditional.family, conditional.arguments

    def __reduce__(self) -> str | tuple[Any, ...]:
        # With no nodes to refine, the mixture is the whole law, and can be pickled alone.
        return super().__reduce__() if self._part.measure.axes else (copy, (self.mixture,))

    def _at(self, nodes: Nodes, beside: int) -> Mixture:
        """Return the mixture on some nodes, while so many other cells are held."""
        if self._part.measure.axes:  # the lightest nodes cannot move a probability
            order = np.argsort(nodes.log_weights)
            slight = 1e-14 if len(self._part.measure.axes) <= 2 else 1e-7
            kept = np.sort(order[np.cumsum(nodes.weights[order]) > slight])
            nodes = Nodes(*(field[..., kept] for field in nodes))
        step = min(self._part.measure.batch_size(self._size), memory.cells_at_once() // self._size)
        step = max(step, 1)

        def batch(start: int) -> Array:
            some = Nodes(*(field[..., start : start + step] for field in nodes))
            return self._part.at(self._arguments, some)

        first = batch(0)
        shape = (len(first), self._size, len(nodes.state))
        what = f"its {self._size:,} elements at each of {len(nodes.state):,} nodes"
        working = memory.WORKING_ARRAYS * memory.cells_at_once()
        with memory.reserve(beside + prod(shape) + working, what):
            arguments = np.empty(shape)
            for start in range(0, len(nodes.state), step):
                arguments[..., start : start + step] = batch(start) if start else first
        return Mixture(self._family, list(arguments), nodes.weights)

    @memory.kept
    def mixture(self) -> Mixture:
        """Return the mixture on nodes so close that its components overlap, and form no comb."""
        previous = 0  # cells in the last mixture, which is held to compare the next with

        def at(nodes: Nodes) -> Mixture:
            nonlocal previous
            mixture = self._at(nodes, previous)
            previous = mixture.nbytes // memory.CELL
            return mixture

        def gap(first: Mixture, second: Mixture) -> float:
            def gaps(elements: Array) -> Array:
                points = second.landmarks(elements, LANDMARKS)
                query = np.tile(elements, LANDMARKS), points.ravel(), False
                return np.abs(first.tail(*query) - second.tail(*query))

            return float(memory.in_pieces(gaps, LANDMARKS, np.arange(self._size)).max())

        mixture, self._error = self._part.measure.refine(at, gap)
        return mixture

    def accuracy(self, elements: Array) -> Array:
        """Return the errors of the probabilities."""
        return self.mixture.accuracy(elements) + self._error

    @cached_property
    def _moments(self) -> Array:
        def at_once(u: Array, state: Array) -> Array:
            arguments = self._arguments(self._part.point(u, state))
            both = np.stack(self._family.stats(*arguments))
            return np.broadcast_to(both, (2, self._size, len(state)))

        def conditional(u: Array, state: Array) -> Array:  # SciPy makes many copies
            return memory.in_pieces(at_once, self._size, u, state)

        def orders(u: Array, state: Array) -> Array:
            # From the shapes alone, since a scale that overflows also gives an infinite moment.
            shapes = self._arguments(self._part.point(u, state))[: self._family.numargs]
            known = ((np.abs(shapes) > 0) & (np.abs(shapes) < 1e6)).all(axis=0)
            exist = np.isfinite(self._family.stats(*np.where(known, shapes, 3.0))).sum(axis=0)
            return np.where(known, exist, 2)

        growth = Growth(orders=orders if getattr(self._family, "name", "") in POWER_TAILS else None)
        return np.stack(moments(self._part.measure, conditional, self._size, growth=growth))

    def moments(self, elements: Array) -> Array:
        """Return the means, variances and errors."""
        if not self._part.measure.axes:  # a finite sum, so there is nothing to refine
            return self.mixture.moments(elements)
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

    def log_density(self, elements: Array, x: Array) -> Array:
        """Return the log density."""
        return self.mixture.log_density(elements, x)

    def entropy(self, elements: Array) -> Array:
        """Return the entropies."""
        return self.mixture.entropy(elements)

    def ppf(self, elements: Array, q: Array) -> Array:
        """Return quantiles."""
        return self.mixture.ppf(elements, q)
