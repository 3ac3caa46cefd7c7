"""Find a plate's groups: the sets of elements that no row of any term links to the others."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy import sparse

from tableball import limits
from tableball.blocks.conjugate.statistics import FLOOR
from tableball.blocks.contract import ClosedForm, States
from tableball.blocks.independent_sets import components
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.abruptness import has_kinks
from tableball.expr.curvature import is_log_concave
from tableball.expr.fingerprints import fingerprints, mixed
from tableball.expr.incidence import incidence, starts_of
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable
from tableball.expr.ranges import ANYTHING
from tableball.expr.terms import Term

MAX_GROUP_DIMENSIONS = 3  # each multiplies the nodes of a group by 25 or more
NO_GROUP = -1  # the label of a row that involves none of the plate's elements


@dataclass(frozen=True, eq=False)
class Rows:
    """Some rows of a term, and the kind of block that takes them if any does."""

    term: Term
    places: Array
    kind: type[ClosedForm] | None = None

    @property
    def picked(self) -> Term:
        """The term with only those rows."""
        weight, statistic, base = self.term
        if len(self.places) == base.size:
            return self.term
        return Term(layout.gather(weight, self.places), statistic, layout.gather(base, self.places))


def links_of(exprs: Sequence[Expr], variables: Sequence[Variable]) -> sparse.csr_array:
    """Return which elements each row involves, in any of some expressions of one shape."""
    starts, count = starts_of(variables)
    first, *others = (incidence(expr, starts, count) for expr in exprs)
    return sum(others, first)


def simplex_links(variables: Sequence[Variable]) -> list[sparse.csr_array]:
    """Return rows that hold the shares of each whole together."""
    return [links_of([layout.reduce("sum", v, [-1])], variables) for v in variables if v.simplex]


@dataclass(frozen=True, eq=False)
class Groups:
    """A plate's variables and terms, with the group of each element and of each row.

    Attributes
    ----------
    integrated : sequence of Variable
    eliminated : mapping
        The kind of block that takes each of the others, given the integrated ones.
    states : mapping
    rows : sequence of Rows
    queries : sequence of Expr
        Of one shape. The groups that any one element of them involves count as one.
    """

    integrated: Sequence[Variable]
    eliminated: Mapping[Variable, type[ClosedForm]]
    states: States
    rows: Sequence[Rows]
    queries: Sequence[Expr] = ()

    @property
    def variables(self) -> list[Variable]:
        """All of them, the integrated ones first."""
        return [*self.integrated, *self.eliminated]

    @cached_property
    def _links(self) -> list[sparse.csr_array]:
        pairs = (((rows.term.weight, rows.term.base), rows.places) for rows in self.rows)
        return [links_of(exprs, self.variables)[places] for exprs, places in pairs]

    def with_queries(self, queries: Sequence[Expr]) -> "Groups":
        """Return the groups that some expressions need."""
        merged = replace(self, queries=queries)
        vars(merged)["_links"] = self._links
        return merged

    @cached_property
    def _query_links(self) -> list[sparse.csr_array]:
        return [links_of(self.queries, self.variables)] if self.queries else []

    @cached_property
    def _labels(self) -> Array:
        every = [*self._links, *self._query_links, *simplex_links(self.variables)]
        return components(sparse.vstack(every, "csr"))

    @property
    def count(self) -> int:
        """How many groups there are."""
        return int(self._labels.max()) + 1

    @cached_property
    def of_elements(self) -> dict[Variable, Array]:
        """The group of each element."""
        starts, _ = starts_of(self.variables)
        return {v: self._labels[start : start + v.size] for v, start in starts.items()}

    def _of_rows(self, links: sparse.csr_array) -> Array:
        labels, has_any = np.full(links.shape[0], NO_GROUP), np.diff(links.indptr) > 0
        labels[has_any] = self._labels[links.indices[links.indptr[:-1][has_any]]]
        return labels

    @cached_property
    def of_rows(self) -> list[Array]:
        """The group of each row."""
        return [self._of_rows(links) for links in self._links]

    @cached_property
    def of_queries(self) -> Array:
        """The group of each element of the queries."""
        return self._of_rows(*self._query_links) if self.queries else np.empty(0, np.intp)

    @property
    def queried(self) -> Array:
        """The groups that the queries involve."""
        return np.unique(self.of_queries)

    @cached_property
    def is_log_concave(self) -> bool:
        """Whether the terms are concave in all the variables, so that each group has one mode.

        By Prékopa's theorem that still holds once the blocks are integrated out.
        """
        if self.states or any(rows.term.statistic == FLOOR for rows in self.rows):
            return False
        log_density = a.plus(*(a.total(rows.term.value()) for rows in self.rows))
        if is_log_concave(log_density, set(self.variables)):
            return True
        # It serves as well to be concave in the log of a positive variable, as a lognormal is.
        positive = [v for v in self.integrated if v.range[:2] == (0, np.inf)]
        logs = [Variable(v.name, v.shape, ANYTHING) for v in positive]
        exps: dict[Expr, Expr] = {v: a.apply("exp", u) for v, u in zip(positive, logs, strict=True)}
        return bool(logs) and is_log_concave(
            a.substituted(log_density, exps), {*self.variables, *logs}
        )

    @cached_property
    def has_kinks(self) -> bool:
        """Whether the slope of some term may jump."""
        return has_kinks(rows.term.base for rows in self.rows)

    @property
    def inner_dimensions(self) -> int:
        """The dimensions that count towards the tolerance. A kink makes it the coarse one."""
        return int(self.dimensions.max()) + limits.FINE_DIMENSIONS * self.has_kinks

    @cached_property
    def dimensions(self) -> Array:
        """How many integrated elements each group has."""
        return np.bincount(self._labels[: sum(v.size for v in self.integrated)], None, self.count)

    @cached_property
    def sizes(self) -> Array:
        """How many rows each group has."""
        return np.bincount(np.concatenate(self.of_rows), minlength=self.count)

    @cached_property
    def slots(self) -> dict[Variable, Array]:
        """Each element's rank in its group. For an integrated element, that is its axis."""
        starts, _ = starts_of(self.variables)
        ranks = layout.ranks_within(self._labels)
        return {v: ranks[start : start + v.size] for v, start in starts.items()}

    @cached_property
    def representatives(self) -> Array:
        """For each group, the first one with the very same terms, data and queries."""
        known: dict[Expr, Array] = {
            v: mixed(id(v), slots).reshape(v.shape) for v, slots in self.slots.items()
        }
        totals = np.zeros(self.count, np.uint64)
        for variable, labels in self.of_elements.items():
            np.add.at(totals, labels, known[variable].ravel())
        for number, (rows, labels) in enumerate(zip(self.rows, self.of_rows, strict=True)):
            both = fingerprints([rows.term.weight, rows.term.base], known)
            np.add.at(totals, labels, mixed(number, *both).ravel()[rows.places])
        if self.queries:
            hashes = [x.ravel() for x in fingerprints(self.queries, known)]
            np.add.at(totals, self.of_queries, mixed(layout.ranks_within(self.of_queries), *hashes))
        _, firsts, which = np.unique(totals, return_index=True, return_inverse=True)
        return firsts[which]
