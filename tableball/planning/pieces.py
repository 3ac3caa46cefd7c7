"""Cut vectors into pieces, each a variable of its own, so that roles can belong to elements.

A cut only renames. The factors are rewritten in terms of the pieces, and so is every later query,
and the rest of the solver never knows that the pieces were once one vector.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace as changed

import numpy as np

from tableball.expr import layout
from tableball.expr.elements import Picker, is_elementwise
from tableball.expr.incidence import incidence, starts_of
from tableball.expr.kernels import Array, flatten
from tableball.expr.nodes import Expr, PointDict, Variable, replace
from tableball.factors import Draw, Factor
from tableball.planning.partition import Partition

PLACES_SHOWN = 4  # in the name of a piece


class Cut:
    """Some vectors, and the pieces that stand for them. With an empty partition it does nothing."""

    def __init__(self, partition: Partition) -> None:
        # The flat positions of each piece's elements in its vector. A scalar piece has a scalar.
        self._places: dict[Variable, dict[Variable, Array]] = {}
        for vector, labels in partition.items():
            firsts = np.sort(np.unique(labels, return_index=True)[1])
            groups = [np.flatnonzero(labels == labels[first]).squeeze() for first in firsts]
            pieces = [Variable(_name(vector, g), g.shape, vector.range) for g in groups]
            for rank, piece in enumerate(pieces, 1):
                # Parents come before children, so the pieces take the vector's place in the order.
                piece.serial = vector.serial + rank / (len(pieces) + 1)  # type: ignore[assignment]
            self._places[vector] = dict(zip(pieces, groups, strict=True))

    def __bool__(self) -> bool:
        return bool(self._places)

    def apply(self, expr: Expr) -> Expr:
        """Write an expression in terms of the pieces, with each element in as few as can be."""
        if self._places.keys().isdisjoint(expr.variables):
            return expr
        groups, pick = self._groups(expr), Picker(self._elements)
        parts = layout.concat(pick(expr, rows) for rows in groups)
        return layout.gather(parts, np.argsort(np.concatenate(groups)).reshape(expr.shape))

    def undo(self, factor: Factor) -> Factor:
        """Write a piece of evidence in terms of the whole vectors again."""
        elements: dict[Expr, Expr] = {
            piece: layout.gather(vector, places)
            for vector, pieces in self._places.items()
            for piece, places in pieces.items()
        }
        if not elements:
            return factor
        [log_density] = replace([factor.log_density], elements)
        return changed(factor, log_density=log_density)

    def factors(self, factors: Sequence[Factor]) -> list[Factor]:
        """Return factors of the pieces that have the same product."""
        return [rewritten for factor in factors for rewritten in self._rewritten(factor)]

    def with_vectors(self, point: PointDict) -> PointDict:
        """Add the vectors to a point of pieces. Any piece that it lacks gets a harmless value."""
        point = dict(point)
        for vector, pieces in self._places.items():
            known = {piece: flatten(point[piece], 1) for piece in pieces if piece in point}
            batch = max((values.shape[-1] for values in known.values()), default=1)
            joined = np.full((vector.size, batch), np.clip(0.5, *vector.range[:2]))
            for piece, values in known.items():
                joined[pieces[piece].ravel()] = values
            point[vector] = joined.reshape(*vector.shape, batch)
        return point

    def _elements(self, vector: Variable, index: Array) -> Expr:
        """Return some of a vector's elements, from only the pieces that hold them."""
        if vector not in self._places:
            return layout.gather(vector, index)
        needed = {p: own for p, own in self._places[vector].items() if np.isin(own, index).any()}
        held = np.concatenate([own.ravel() for own in needed.values()])
        position = np.zeros(vector.size, dtype=np.intp)
        position[held] = np.arange(len(held))
        return layout.gather(layout.concat(needed), position[index])

    def _groups(self, expr: Expr) -> list[Array]:
        """Group an expression's elements by the last piece that each involves."""
        if expr.size == 1 or not is_elementwise(expr):
            return [np.arange(expr.size)]
        starts, count = starts_of(list(self._places))
        numbers = np.zeros(count)  # of each element's piece, counted from 1
        for vector, pieces in self._places.items():
            for places in pieces.values():
                numbers[starts[vector] + places] = numbers.max() + 1
        last = (incidence(expr, starts, count) * numbers).max(axis=1).toarray()
        return [np.flatnonzero(last == number) for number in np.unique(last)]

    def _rewritten(self, factor: Factor) -> Iterator[Factor]:
        pick = Picker(self._elements)
        if self._places.keys().isdisjoint(factor.variables):
            yield factor
        elif factor.variable is None:
            for rows in self._groups(factor.log_density):
                yield changed(factor, log_density=pick(factor.log_density, rows))
        elif factor.variable in self._places:
            for piece, places in self._places[factor.variable].items():
                prior = factor.of_elements(piece, pick(factor.log_density, places))
                yield changed(
                    prior, stratified_draw=self._given_pieces(factor.stratified_draw, places)
                )
        else:  # the prior of a child, which stays in one piece as its variable does
            pair = factor.location_scale
            yield changed(
                factor,
                log_density=self.apply(factor.log_density),
                valid=tuple(map(self.apply, factor.valid)),
                location_scale=(self.apply(pair[0]), self.apply(pair[1])) if pair else None,
                draw=self._given_pieces(factor.draw),
                stratified_draw=self._given_pieces(factor.stratified_draw),
            )

    def _given_pieces(self, draw: Draw | None, places: Array | None = None) -> Draw | None:
        """Let a prior's draw take a point of pieces, and perhaps keep only some elements."""
        if draw is None:
            return None

        def given_pieces(point: PointDict, count: int, rng: np.random.Generator) -> Array:
            values = draw(self.with_vectors(point), count, rng)
            return values if places is None else flatten(values, 1)[places]

        return given_pieces


def _name(vector: Variable, places: Array) -> str:
    """Name a piece by the indices of its elements, such as b[0] or b[1 2 3 ...]."""
    indices = zip(*np.unravel_index(places.ravel()[:PLACES_SHOWN], vector.shape), strict=True)
    shown = " ".join(",".join(map(str, index)) for index in indices)
    return f"{vector.name}[{shown}{' ...' if places.size > PLACES_SHOWN else ''}]"
