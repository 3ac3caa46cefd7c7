"""What a variable's transform and density say about the values that it can take."""

from math import inf, prod
from typing import Any

import numpy as np
import pymc as pm
from pymc.dims.distributions import transforms as named
from pymc.distributions import transforms
from pymc.logprob.transforms import CircularTransform, IntervalTransform, SimplexTransform
from pymc.util import UNSET
from scipy import sparse

from tableball.errors import NoExactSolution
from tableball.expr import layout
from tableball.expr.algebra import INEQUALITIES, at_least
from tableball.expr.nodes import Expr, Shape, Variable
from tableball.expr.ranges import Range
from tableball.expr.terms import conditions
from tableball.graph.densities import family_of
from tableball.graph.translate import Translator

_FIXED_BOUNDS = {
    transforms.LogTransform: (0.0, inf),
    transforms.LogExpM1: (0.0, inf),
    transforms.LogOddsTransform: (0.0, 1.0),
    CircularTransform: (-np.pi, np.pi),
    SimplexTransform: (0.0, 1.0),
    named.LogTransform: (0.0, inf),
    named.LogOddsTransform: (0.0, 1.0),
    named.CircularTransform: (-np.pi, np.pi),
}
_DEFAULTS: dict[type, Any] = {}  # the default transforms found so far, by family


def chain_of(transform: Any) -> list[Any]:
    """List the transforms that are applied, the one nearest the variable first."""
    if isinstance(transform, transforms.ChainedTransform):
        return [link for part in transform.transform_list for link in chain_of(part)]
    return [] if transform is None else [transform]


def is_default(rv: Any, chain: list[Any]) -> bool:
    """Say whether the transforms leave the distribution's own support as it is."""
    if not chain:
        return True
    default = _default_transform(rv)
    if len(chain) > 1 or type(chain[0]) is not type(default):
        return False
    if not isinstance(default, IntervalTransform):
        return True
    ends = zip(default.args_fn(*rv.owner.inputs), chain[0].args_fn(*rv.owner.inputs), strict=True)
    return all(ours is theirs for ours, theirs in ends)


def _default_transform(rv: Any) -> Any:
    """Return the transform that PyMC gives a variable when none is named."""
    family = type(rv.owner.op)
    if family in _DEFAULTS:
        return _DEFAULTS[family]
    scratch = pm.Model(model=None)
    scratch.create_value_var(rv, default_transform=UNSET, transform=UNSET, value_var=rv.type())
    if family_of(rv.owner.op):  # a wrapper's default depends on what it wraps
        _DEFAULTS[family] = scratch.rvs_to_transforms[rv]
    return scratch.rvs_to_transforms[rv]


def restrictions(rv: Any, chain: list[Any], x: Expr, read: Translator) -> list[Expr]:
    """Return the conditions that a value must meet for the transforms to reach it."""
    found: list[Expr] = []
    for place, link in enumerate(chain):
        if type(link) is transforms.Ordered:
            earlier, later = layout.take(x, np.s_[..., :-1]), layout.take(x, np.s_[..., 1:])
            found.append(at_least(later, earlier) if link.ascending else at_least(earlier, later))
            low, high = 0.0 if link.positive else -inf, inf
        elif isinstance(link, IntervalTransform):
            ends = link.get_a_and_b(rv.owner.inputs)[:2]
            low, high = (read(end) if hasattr(end, "owner") else end for end in ends)
        elif type(link) in _FIXED_BOUNDS and (place == 0 or type(link) is not SimplexTransform):
            low, high = _FIXED_BOUNDS[type(link)]
        else:
            raise NoExactSolution(f"its transform, {type(link).__name__}, is not supported")
        found += [at_least(x, low), at_least(high, x)]
        if place + 1 < len(chain) and not _keeps_order(link, chain[place + 1 :], low, high):
            value = rv.type()
            x = Translator(read.data, {**read.known, value: x})(
                link.forward(value, *rv.owner.inputs)
            )
    return found


def _keeps_order(link: Any, rest: list[Any], *ends: Any) -> bool:
    """Say whether ordering the transformed values just orders the values, which stays linear."""
    low, high = (end if isinstance(end, Expr) else None for end in ends)
    alike = all(end is None or layout.unrepeated(end).size == 1 for end in (low, high))
    rising = (low.range.low if low else np.min(ends[0])) > -inf
    plain = len(rest) == 1 and type(rest[0]) is transforms.Ordered and not rest[0].positive
    return plain and alike and rising and link.ndim_supp == 0


def narrowed(variable: Variable, log_density: Expr) -> Range:
    """Return the variable's range, cut down by the bounds that its density sets."""
    low, high, integer, _ = variable.range
    for condition, binding in conditions(log_density):
        if condition.op in INEQUALITIES and binding.all():
            greater, lesser = condition.args
            if _is_all_of(greater, variable):
                low = max(low, lesser.range.low)
            if _is_all_of(lesser, variable):
                high = min(high, greater.range.high)
    return whole(Range(low, high, integer))


def whole(bounds: Range) -> Range:
    """Round the ends of an integer range inwards."""
    if not bounds.integer:
        return bounds
    return Range(float(np.ceil(bounds.low)), float(np.floor(bounds.high)), integer=True)


def _is_all_of(x: Expr, variable: Variable) -> bool:
    moved = x.op == "gather" and x.args[0] is variable
    return x is variable or (moved and len(np.unique(x.data)) == variable.size)


def zero_sum_basis(shape: Shape, axes: int) -> sparse.csr_array:
    """Return orthonormal columns that span the arrays whose last `axes` axes each sum to zero."""
    basis = sparse.eye_array(prod(shape[:-axes]))
    for length in shape[-axes:]:
        basis = sparse.kron(basis, _contrasts(length))
    return sparse.csr_array(basis)


def _contrasts(length: int) -> sparse.lil_array:
    # Each column sets one half of a span against the other, so a row has only log2(n) entries.
    columns = sparse.lil_array((length - 1, length))
    spans = [(0, length)]
    for start, stop in spans:
        if stop - start > 1:
            middle = (start + stop) // 2
            left, right = middle - start, stop - middle
            contrast = np.repeat([right, -left], [left, right])
            columns[middle - 1, start:stop] = contrast / np.linalg.norm(contrast)
            spans += [(start, middle), (middle, stop)]
    return columns.T
