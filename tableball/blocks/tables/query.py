"""The distribution of each element of an expression of the discrete variables.

The graph is laid out again with the expression as one more term, so that the vertices of each
element share a bucket. Its values are then paired with the joint probabilities in that bucket.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from tableball.blocks.contract import States
from tableball.blocks.tables.buckets import Products
from tableball.blocks.tables.factor_graph import FactorGraph
from tableball.blocks.tables.stacks import Stack
from tableball.blocks.tables.tabulation import NO_VERTEX
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, batch_of


class TableQuery:
    """An expression, with the discrete variables and the terms that give its distribution."""

    def __init__(self, states: States, terms: Sequence[Expr], expr: Expr) -> None:
        self.graph = FactorGraph(states, terms, query=expr)
        [self._tabulation] = self.graph.queries
        self._source = len(self.graph.terms)  # its number among the tabulations

    def is_independent(self) -> bool:
        """Say whether no two of its elements lie in one connected component of the graph."""
        any_vertex = self._tabulation.vertices.max(axis=1)
        components = self.graph.arrangement.components[any_vertex[any_vertex != NO_VERTEX]]
        return len(np.unique(components)) == len(components)

    def outcomes(self, point: PointDict) -> Array:
        """Return its values stacked on their probabilities, each by element, outcome and point."""
        batch = batch_of(point)
        with self.graph.eliminated(point) as stacks:
            values = self._tabulation(point)
            probabilities = np.zeros((*values.shape[:-1], batch))
            for placement in self.graph.arrangement.constants:
                if placement.source == self._source:
                    probabilities[placement.key] = 1.0
            for stack, products in stacks:
                self._fill_in(probabilities, stack, products)
            both = np.stack(np.broadcast_arrays(values, probabilities))
        return both.reshape(2, len(values), -1, batch)

    def _fill_in(self, probabilities: Array, stack: Stack, products: Products) -> None:
        """Write the probabilities of the rows that lie in one stack."""
        by_bucket = defaultdict(list)
        for placement in stack.placements:
            if placement.source == self._source:
                by_bucket[stack.tree.bucket_of(placement.scope)].append(placement)
        for belief in stack.tree.beliefs(products):
            for _, scope, (rows, *axes), members in by_bucket[belief.clique[0]]:
                by_member = np.moveaxis(stack.tree.marginal(belief, scope), -2, 0)
                probabilities[:, *axes][rows] = by_member if members is None else by_member[members]
