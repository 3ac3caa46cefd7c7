"""Find a plate: variables whose elements fall into small groups, given all the others.

The search is greedy. It takes the largest variable that has no closed form, and adds each of the
others that leaves the groups small. Of crossed factors, the largest thus makes the plate.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse

from tableball.blocks.contract import States
from tableball.blocks.independent_sets import components
from tableball.errors import require
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.incidence import starts_of
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, ancestry, in_order
from tableball.expr.restriction import Restriction
from tableball.expr.terms import Term, expand
from tableball.factors import Factor
from tableball.integrate.integrators import max_dimensions
from tableball.planning.planner import Planner
from tableball.planning.roles import Roles
from tableball.planning.splitting import Dealer
from tableball.plates.groups import (
    MAX_GROUP_DIMENSIONS,
    Groups,
    Rows,
    links_of,
    simplex_links,
)
from tableball.plates.integrals import Starts


@dataclass(frozen=True, eq=False)
class PlateLayout:
    """A plate's groups, and what is left of the factors once its terms are taken."""

    groups: Groups
    starts: Starts
    remainder: tuple[Factor, ...]

    @property
    def shared(self) -> frozenset[Variable]:
        """The other variables that its terms involve."""
        terms = (rows.term for rows in self.groups.rows)
        every = frozenset().union(*(t.weight.variables | t.base.variables for t in terms))
        return every.difference(self.groups.variables)


def plate_of(factors: Sequence[Factor], roles: Roles, dealer: Dealer) -> PlateLayout | None:
    """Return a plate of at least two groups, if there is one."""
    chosen = _greedy_choice(factors, roles, dealer)
    if not chosen:
        return None
    plate = layout_for(factors, chosen, roles.states, dealer)
    groups = plate.groups
    with_integrals = [v for v in chosen if groups.dimensions[groups.of_elements[v]].any()]
    if np.count_nonzero(groups.dimensions) < 2 or has_constraint(groups):
        return None
    if len(with_integrals) < len(chosen):  # the others are left to the ordinary blocks
        return layout_for(factors, with_integrals, roles.states, dealer)
    return plate


def _greedy_choice(factors: Sequence[Factor], roles: Roles, dealer: Dealer) -> list[Variable]:
    variables = _candidates(factors, roles)
    if not any(v in roles.reasons for v in variables):
        return []
    links = _links(factors, variables).tocsc()
    starts, _ = starts_of(variables)
    columns = {v: starts[v] + np.arange(v.size) for v in variables}
    rows_of_columns = np.diff(links.indptr)

    def rank(v: Variable) -> tuple[bool, bool, int, int]:
        """Put last what could be outer, and among scalars those that are in the most rows."""
        rows = rows_of_columns[columns[v]].sum()
        return v.size <= max_dimensions(), v in roles.eliminated, -v.size, rows

    chosen: list[Variable] = []
    count = 0
    for variable in sorted(variables, key=rank):
        trial = [*chosen, variable]
        labels = components(links[:, np.concatenate([columns[v] for v in trial])].tocsr())
        # A variable that is small enough to be outer is not worth joining groups for.
        joins_groups = len(np.unique(labels[: -variable.size])) < count
        if joins_groups and variable.size <= max_dimensions():
            continue
        is_small = np.bincount(labels).max() <= MAX_GROUP_DIMENSIONS
        is_small &= not any(v.simplex for v in trial)
        if is_small or (labels.any() and _is_small_once_collapsed(factors, trial, roles, dealer)):
            chosen, count = trial, labels.max() + 1
    return in_order(chosen) if count > 1 else []


def _candidates(factors: Sequence[Factor], roles: Roles) -> list[Variable]:
    """List the variables, but not a regression's coefficients, whose links are many and useless."""
    variables = [*roles.outer, *roles.eliminated]
    if all(variable.discrete for variable in variables):
        return []
    in_every_row = {
        step.args[0]
        for step in ancestry(factor.log_density for factor in factors)
        if step.op == "linear" and isinstance(step.data, np.ndarray)
        if 2 * np.count_nonzero(step.data) > step.data.size
    }
    return in_order(v for v in variables if v not in in_every_row)


def _links(factors: Sequence[Factor], variables: Sequence[Variable]) -> sparse.csr_array:
    terms = (term for f in factors for term in _opened(f.log_density, variables))
    rows = [links_of([t.base], variables)[_weighted_rows(t)] for t in terms if t.base.variables]
    return sparse.vstack([*rows, *simplex_links(variables)], "csr")


def _opened(log_density: Expr, variables: Sequence[Variable]) -> list[Term]:
    return expand(log_density, frozenset(variables), nonlinear=False)


def _weighted_rows(term: Term) -> Array:
    """List the rows whose weight may not be zero."""
    return np.arange(term.base.size) if term.weight.variables else np.flatnonzero(term.weight.data)


def _is_small_once_collapsed(
    factors: Sequence[Factor], variables: Sequence[Variable], roles: Roles, dealer: Dealer
) -> bool:
    groups = layout_for(factors, variables, roles.states, dealer).groups
    has_simplex = any(variable.simplex for variable in groups.integrated)
    return groups.dimensions.max() <= MAX_GROUP_DIMENSIONS and not has_simplex


def has_constraint(groups: Groups) -> bool:
    """Say whether the density may jump to zero as an integrated variable moves."""
    return any(
        step.op == "require" and not step.args[0].variables.isdisjoint(groups.integrated)
        for rows in groups.rows
        if rows.kind is None
        for step in ancestry([rows.term.value()])
    )


def layout_for(
    factors: Sequence[Factor], variables: Sequence[Variable], states: States, dealer: Dealer
) -> PlateLayout:
    """Give some variables their roles within the groups, and take their terms."""
    own_states = {v: states[v] for v in variables if v.discrete}
    inner = Planner(factors, dealer, among=frozenset(variables)).with_least_integrated(own_states)
    taken: list[Rows] = []
    remainder = []
    for factor in factors:
        if factor.variables.isdisjoint(variables):
            remainder.append(factor)
            continue
        rows, left = _rows_of(factor, variables, inner, dealer)
        taken += [some for some in rows if some.places.size]
        variable = None if factor.variable in variables else factor.variable
        remainder.append(Factor(factor.name, a.joint(left), factor.kind, variable))
    starts = {
        prior.variable: _broadcast_pair(prior.location_scale, prior.variable)
        for prior in factors
        if prior.variable in inner.integrated and prior.variable.unbounded and prior.location_scale
        if all(x.variables.isdisjoint(variables) for x in prior.location_scale)
    }
    groups = Groups(inner.integrated, inner.eliminated, own_states, taken)
    return PlateLayout(groups, starts, tuple(remainder))


def _broadcast_pair(pair: tuple[Expr, Expr], variable: Variable) -> tuple[Expr, Expr]:
    return layout.broadcast(pair[0], variable.shape), layout.broadcast(pair[1], variable.shape)


def _rows_of(
    factor: Factor, variables: Sequence[Variable], inner: Roles, dealer: Dealer
) -> tuple[list[Rows], list[Expr]]:
    """Return the rows of a factor that involve the variables, and all that is left of it."""
    rows, left = [], []
    dealt = require(dealer.deal(factor, inner.eliminated))
    plain = [term for summand in dealt.rest for term in _opened(summand, variables)]
    for kind, terms in dealt.taken.items():
        own = [v for v in variables if inner.eliminated.get(v) is kind]
        for term in terms:
            if isinstance(term.base, Variable):
                rows.append(Rows(term, np.arange(term.base.size), kind))
                continue
            inside, outside = _parted(term, [term.base], own)
            rows.append(Rows(term, inside, kind))
            if outside.size:
                plain += _opened(_without(own, term.value(), outside), variables)
    for term in plain:
        if (term.weight.variables | term.base.variables).isdisjoint(variables):
            left.append(term.value())
            continue
        inside, outside = _parted(term, [term.weight, term.base], variables)
        rows.append(Rows(term, inside))
        if outside.size:
            left.append(_without(variables, term.value(), outside))
    return rows, left


def _without(variables: Sequence[Variable], x: Expr, index: Array) -> Expr:
    """Return some elements that do not depend on the variables, in a form that omits those."""
    return Restriction({variable: np.empty(0, np.intp) for variable in variables})(x, index)


def _parted(
    term: Term, exprs: Sequence[Expr], variables: Sequence[Variable]
) -> tuple[Array, Array]:
    """Return the rows of a term at which some expressions involve the variables, and the others."""
    rows = _weighted_rows(term)
    has_any = np.diff(links_of(exprs, variables).indptr)[rows] > 0
    return rows[has_any], rows[~has_any]
