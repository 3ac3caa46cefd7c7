"""Comparisons, differences and ratios of a block's elements, with all the elements done at once."""

from collections.abc import Callable, Iterator

import numpy as np

from tableball import limits
from tableball.errors import BudgetExceeded, NotConverged
from tableball.expr import algebra as a
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, batch_of
from tableball.marginals.augmentation import abrupt_in
from tableball.marginals.by_element import ByElement
from tableball.marginals.discrete import Atoms, Discrete
from tableball.marginals.distribution import Distribution
from tableball.marginals.given_outer import at_each_point, averaged, point_by_point
from tableball.marginals.pair_forms import Form, Pick, form_of
from tableball.marginals.pairs import Pairs, can_pair
from tableball.marginals.rescaled import Rescaled
from tableball.marginals.step_functions import is_discrete
from tableball.solving.part import Part

MAX_SEPARATE_PAIRS = 100  # in one query, where each is an integral in three or four dimensions

type Tails = Callable[[PointDict], Array]
"""Returns P(quantity < 0), P(quantity > 0) and their error, for each element at each point."""


def events(true: Array, false: Array, error: float) -> Discrete:
    """Return the distribution of events. Each side has its own figure, so a small one is kept."""
    return Discrete(Atoms.normalised(np.array([0.0, 1.0]), np.stack([false, true], axis=1), error))


def pairs_given_outer(part: Part, form: Form) -> Callable[[PointDict], Pairs] | None:
    """Return a form's core at any points, if its two sides are independent closed forms there."""
    first, second, size = form.first, form.second, len(form.scale)
    if second is None or not _are_independent(part, first, second):
        return None
    sides = [part.block_of[pick.variable].conditional(pick.expr) for pick in (first, second)]
    known = [side for side in sides if side is not None and can_pair(side.family)]
    if len(known) < 2:
        return None

    def at(point: PointDict) -> Pairs:
        x, y = (at_each_point(side, size, point) for side in known)
        return Pairs(x, y, None if form.slope is None else np.tile(form.slope, batch_of(point)))

    return at


def _are_independent(part: Part, first: Pick, second: Pick) -> bool:
    one, other = part.block_of.get(first.variable), part.block_of.get(second.variable)
    if one is None or other is None:
        return False
    if one is not other:
        return True
    if first.variable is not second.variable or np.equal(first.places, second.places).any():
        return False
    whole = one.conditional(first.variable)
    return whole is not None and whole.independent


def of_pairs(part: Part, expr: Expr, one_by_one: Callable[[], Distribution]) -> Distribution | None:
    """Return the distribution of an array of differences or ratios.

    Under outer variables, each is left to `one_by_one`, and a query may ask about only so many.
    """
    form = form_of(expr) if expr.size > 1 else None
    if form is None or (pairs := pairs_given_outer(part, form)) is None:
        return None
    if part.outer:
        return _Rationed.selecting(one_by_one(), np.arange(expr.size))
    return Rescaled(pairs({}), form.scale, form.shift)


class _Rationed(ByElement):
    def _groups(self, elements: Array) -> Iterator[tuple[Distribution, Array]]:
        if (count := len(np.unique(elements))) > MAX_SEPARATE_PAIRS:
            raise BudgetExceeded(
                f"each of {count:,} elements needs an integral of its own, and sel can pick a few"
            )
        return super()._groups(elements)


def of_comparison(part: Part, event: Expr) -> Discrete | None:
    """Return the distribution of x > y, where x - y is known given the outer variables."""
    if event.op not in ("gt", "ge") or all(map(is_discrete, event.args)):
        return None
    quantity = a.sub(*event.args)
    if quantity.shape != event.shape or abrupt_in(part, quantity):
        return None
    tails = _tails_of_pairs(part, quantity)
    if tails is None and event.size > 1:
        tails = _tails_in_closed_form(part, quantity, is_strict=event.op == "gt")
    if tails is None:
        return None

    def figures(point: PointDict) -> Array:
        return tails(point).reshape(3, -1, event.size)

    (false, true, errors), error = averaged(
        part,
        point_by_point(part, figures, event.size),
        event.size,
        lambda old, new: float(np.abs(old - new)[:2].max()),
    )
    if not errors.max() <= limits.tolerance(len(part.measure.axes)):
        raise NotConverged("too much of its mass lies within rounding of a bound")
    return events(true, false, error + errors.max())


def _tails_of_pairs(part: Part, quantity: Expr) -> Tails | None:
    form = form_of(quantity)
    if form is None or (pairs := pairs_given_outer(part, form)) is None:
        return None

    def tails(point: PointDict) -> Array:
        thresholds = np.tile(-form.shift / form.scale, batch_of(point))
        found = pairs(point).tails(np.arange(len(thresholds)), thresholds)
        return found if form.scale[0] > 0 else found[[1, 0, 2]]

    return tails


def closed_form_given_outer(part: Part, expr: Expr) -> Callable[[PointDict], Distribution] | None:
    """Return an expression's elements at any points, if a block knows them but for their units."""
    block = part.block_for(expr)
    if block is None:
        return None
    if (whole := block.conditional(expr)) is not None:
        return lambda point: at_each_point(whole, expr.size, point)
    form = form_of(expr)
    if form is None or form.second or (core := block.conditional(form.first.expr)) is None:
        return None

    def rescaled(point: PointDict) -> Distribution:
        scale, shift = np.tile([form.scale, form.shift], batch_of(point))
        return Rescaled(at_each_point(core, expr.size, point), scale, shift)

    return rescaled


def _tails_in_closed_form(part: Part, quantity: Expr, is_strict: bool) -> Tails | None:
    if (given := closed_form_given_outer(part, quantity)) is None:
        return None
    threshold = 0.0 if is_strict else np.nextafter(0, -1)  # which matters only to an atom

    def tails(point: PointDict) -> Array:
        each, known = np.arange(quantity.size * batch_of(point)), given(point)
        x = np.full(len(each), threshold)
        return np.stack([known.tail(each, x, False), known.tail(each, x, True), np.zeros(len(x))])

    return tails
