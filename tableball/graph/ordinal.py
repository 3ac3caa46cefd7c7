"""Recognise the probabilities of an ordinal regression, and write their logs from its parameters.

PyMC's `OrderedLogistic` and `OrderedProbit` are each a `Categorical` whose probabilities are the
gaps between values of a distribution function: the *cumulative link model* (McCullagh 1980,
"Regression Models for Ordinal Data"). The gaps always add up to one, and none is negative exactly
when the cutpoints are in order. The log of each needs only the two cutpoints beside it.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, ancestry, constant
from tableball.graph.deferring import Deferred
from tableball.graph.translate import Translator


class Ordinal(NamedTuple):
    """A cumulative link model, in which P(y ≤ k) is F((cutpoints[k] - location) / scale).

    Attributes
    ----------
    link : str
        "logit" or "probit", for a logistic or a normal F.
    cutpoints : Expr
        Along the last axis, on which `location` and `scale` have length 1, if they have any axes.
    """

    link: str
    cutpoints: Expr
    location: Expr
    scale: Expr

    @property
    def in_order(self) -> Expr:
        """The condition that no probability is negative."""
        return layout.reduce("all", a.at_least(*_neighbours(self.cutpoints)), [-1])

    def log_chances(self, rows: Array, categories: Array) -> Expr:
        """Return the log probability of a category in each of some rows, given by flat position."""
        shape = np.broadcast_shapes(self.cutpoints.shape, self.location.shape, self.scale.shape)
        last = shape[-1]
        rows, categories = np.broadcast_arrays(rows, categories)

        def picked(x: Expr, where: Array, offset: int, width: int = last) -> Expr:
            if x.size == 1:
                return layout.reshape(x, ())
            cells = rows[where] * width + categories[where] + offset
            return layout.gather(layout.broadcast(x, (*shape[:-1], width)), cells)

        def edge(where: Array, offset: int) -> Expr:
            cutpoint, location, scale = (picked(x, where, offset) for x in self[1:])
            return a.div(a.sub(cutpoint, location), scale)

        has_upper, has_lower = categories < last, categories > 0
        has_both = has_upper & has_lower
        if self.link == "probit":
            return a.plus(
                _only(~has_lower, lambda w: a.apply("log_ndtr", edge(w, 0))),
                _only(~has_upper, lambda w: a.apply("log_ndtr", a.neg(edge(w, -1)))),
                _only(has_both, lambda w: a.apply("log_ndtr_gap", edge(w, -1), edge(w, 0))),
            )
        # F(u) - F(v) is F(u)·F(-v)·(1 - exp(v - u)), and v - u is free of the location.
        later, earlier = _neighbours(self.cutpoints)
        log_gaps = a.apply("log1mexp", a.sub(earlier, later))
        return a.plus(
            _only(has_upper, lambda w: a.neg(a.apply("softplus", a.neg(edge(w, 0))))),
            _only(has_lower, lambda w: a.neg(a.apply("softplus", edge(w, -1)))),
            _only(has_both, lambda w: picked(log_gaps, w, -1, last - 1)),
        )


def _neighbours(cutpoints: Expr) -> tuple[Expr, Expr]:
    """Return each cutpoint but the first, and the one before it."""
    return layout.take(cutpoints, np.s_[..., 1:]), layout.take(cutpoints, np.s_[..., :-1])


def _only(where: Array, values: Callable[[Array], Expr]) -> Expr:
    """Return values that are computed for just some places, with zeros in the others."""
    count = int(where.sum())
    if not count:
        return constant(np.zeros(where.shape))
    index = np.full(where.shape, count)
    index[where] = np.arange(count)
    found = layout.broadcast(values(where), (count,))
    return layout.gather(layout.concat([found, constant(0.0)]), index)


def as_ordinal(p: Expr) -> Ordinal | None:
    """Return the ordinal model that has these probabilities, if there is one."""
    if not p.variables or (found := _logistic(p) or _logistic_by_parts(p) or _probit(p)) is None:
        return None
    shape = np.broadcast_shapes(*(x.shape for x in found[1:]))
    if np.prod(shape[:-1]) * p.shape[-1] != p.size or p.shape[-len(shape) : -1] != shape[:-1]:
        return None
    if found.cutpoints.shape[-1:] != shape[-1:]:
        return None
    # Undefined parameters, infinite cutpoints and ties are left to PyMC's own formula.
    if any(x.may_be_nan for x in found[1:]) or not found.scale.range.positive:
        return None
    steps = ancestry([found.cutpoints])
    if any(x.op == "constant" and np.isinf(x.data).any() for x in steps):
        return None
    if any(v.discrete or isinstance(v, Deferred) for v in found.cutpoints.variables):
        return None
    gaps = a.sub(*_neighbours(found.cutpoints))
    return found if gaps.variables or gaps.range.low > 0 else None


def _logistic(p: Expr) -> Ordinal | None:
    """Match the differences along the last axis of [0, sigmoid(z), 1]."""
    p = _without_added_axes(p)
    if p.op != "sub" or any(arg.op != "gather" or arg.shape != p.shape for arg in p.args):
        return None
    upper, lower = p.args
    joined = upper.args[0]
    if lower.args[0] is not joined or joined.op != "concat" or len(joined.args) != 3:
        return None
    zeros, chances, ones = joined.args
    if not (a.equals(zeros, 0) and a.equals(ones, 1)):
        return None
    inner = upper.data[..., :-1]
    is_telescoping = (
        np.array_equal(inner, lower.data[..., 1:])
        and (lower.data[..., 0] < zeros.size).all()
        and (upper.data[..., -1] >= zeros.size + chances.size).all()
        and np.array_equal(inner.ravel(), zeros.size + np.arange(chances.size))
    )
    chances = _without_added_axes(chances)
    if not is_telescoping or chances.op != "sigmoid" or chances.shape[-1:] != inner.shape[-1:]:
        return None
    return _with_log_odds(chances.args[0])


def _logistic_by_parts(p: Expr) -> Ordinal | None:
    """Match the first of some sigmoids, their differences, and 1 less the last, joined."""
    p = _without_added_axes(p)
    if p.op != "gather" or p.args[0].op != "concat":
        return None
    first = p.args[0].args[0]
    if first.op != "gather" or (chances := first.args[0]).op != "sigmoid" or not chances.shape:
        return None
    sums = pt.tensor(shape=chances.shape)
    parts = [sums[..., :1], sums[..., 1:] - sums[..., :-1], (1 - sums[..., -1])[..., None]]
    is_match = _is_same(p, Translator({}, {sums: chances})(pt.concatenate(parts, axis=-1)))
    return _with_log_odds(chances.args[0]) if is_match else None


def _with_log_odds(z: Expr) -> Ordinal:
    """Return the logistic model whose cumulative probabilities have these log odds."""
    if z.op == "sub" and _is_level(z.args[1]):
        return Ordinal("logit", z.args[0], z.args[1], constant(1.0))
    return Ordinal("logit", z, constant(0.0), constant(1.0))


def _probit(p: Expr) -> Ordinal | None:
    """Read the parameters off the first probability, and see if PyMC would build `p` from them."""
    p = _without_added_axes(p)
    joined = p.args[0] if p.op == "gather" else p
    if joined.op != "exp" or joined.args[0].op != "concat":
        return None
    first = _without_added_axes(joined.args[0].args[0])
    if first.op != "log_ndtr" or first.args[0].op != "mul":
        return None
    _, z = first.args[0].args
    z, scale = z.args if z.op == "div" else (z, constant(1.0))
    if z.op != "gather" or (probits := z.args[0]).op != "sub" or not _is_level(probits.args[0]):
        return None
    if scale.shape not in ((), probits.shape[:-1]) or probits.shape[:-1] != p.shape[:-1]:
        return None
    if not _is_same(p, _probit_chances(probits, scale)):
        return None
    location, cutpoints = probits.args
    return Ordinal("probit", cutpoints, location, layout.take(scale, np.s_[..., None]))


def _probit_chances(probits: Expr, scale: Expr) -> Expr:
    """Return PyMC's probabilities, given the location less each cutpoint."""
    cutpoints, sigma = pt.tensor(shape=probits.shape), pt.tensor(shape=scale.shape)
    graph = pm.OrderedProbit.compute_p(0.0, cutpoints, sigma)
    [difference] = [v for v in ancestors([graph]) if v.owner and cutpoints in v.owner.inputs]
    return Translator({}, {difference: probits, sigma: scale})(graph)


def _is_level(x: Expr) -> bool:
    """Say whether an operand is the same all along the last axis."""
    return x.shape[-1:] in ((), (1,))


def _without_added_axes(x: Expr) -> Expr:
    """Undo a reshape that only adds axes of length 1."""
    if x.op != "gather" or (source := x.args[0]).size != x.size:
        return x
    is_in_order = np.array_equal(x.data.ravel(), np.arange(x.size))
    is_padded = [n for n in x.shape if n > 1] == [n for n in source.shape if n > 1]
    return source if is_in_order and is_padded else x


def _is_same(x: Expr, y: Expr) -> bool:
    """Say whether two expressions are written alike. Large arrays keep them from being one node."""
    if x is y:
        return True
    if (x.op, x.shape, len(x.args)) != (y.op, y.shape, len(y.args)) or x.op == "variable":
        return False
    if x.op in ("constant", "gather"):
        has_same_data = np.array_equal(x.data, y.data)
    else:
        has_same_data = x.data is y.data or (x.op == "power" and x.data == y.data)
    return has_same_data and all(map(_is_same, x.args, y.args))
