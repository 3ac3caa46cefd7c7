"""The arithmetic of each operation, on arrays whose last axes are a batch."""

from collections.abc import Callable
from contextlib import nullcontext
from functools import partial, reduce
from math import prod
from threading import RLock
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import linalg, special

from tableball import effort
from tableball.errors import NoExactSolution

type Array = NDArray[Any]

LARGE_BETA_COUNTS = 1e4  # past this sum of its arguments, log B comes from Stirling's formula
STIRLING_SERIES_START = 100  # past this, three terms of Stirling's series are exact to rounding
SUM_ROUNDING = 1e-15  # the error of a sum, as a share of the sizes of its terms
ROWS_IN_TURN = 128  # are added one after another, as in the blocks of NumPy's own pairwise sum
# A sum of log densities is unknown if its error is past so many nats, plus this share of itself.
MAX_SUM_ERROR, MAX_SUM_ERROR_SHARE = 1e-2, 1e-6
LOG1MEXP_SWITCH = -0.7  # about log(1/2), where its two formulas are equally accurate
NDTR_UNDERFLOW = -30.0  # Φ is 1e-198 here, and underflows a little further out
TURNS_PER_STEP = 2  # so many turns of a tight loop take as long as one of the steps of `effort`

_one_at_a_time = RLock()  # for code that is not ours, and may not be safe on several threads


def logsumexp(x: Array, axis: Any = None) -> Array:
    """Return log(sum(exp(x))), several times faster than SciPy's on small arrays."""
    top = np.max(x, axis=axis, keepdims=True, initial=-np.inf)
    top[~np.isfinite(top)] = 0.0
    with np.errstate(divide="ignore"):
        return np.log(np.exp(x - top).sum(axis=axis)) + top.squeeze(axis)


def _reduce_logs(x: Array, axis: tuple[int, ...]) -> Array:
    """Return `logsumexp`. For pairs, as in a chain of two states, that is one call."""
    if len(axis) == 1 and x.shape[axis[0]] == 2:
        pairs = x.swapaxes(0, axis[0]) if axis[0] < 2 else np.moveaxis(x, axis[0], 0)
        return np.logaddexp(pairs[0], pairs[1])
    return logsumexp(x, axis)


def log_beta(a: Array, b: Array) -> Array:
    """Return log B(a, b). SciPy's subtracts log-gammas, which loses 1e-6 at counts of 1e9."""
    a, b = np.broadcast_arrays(a, b)
    result = np.array(special.betaln(a, b))
    large = (a + b > LARGE_BETA_COUNTS) & (a > 0) & (b > 0)
    if large.any():
        low, high = np.minimum(a[large], b[large]), np.maximum(a[large], b[large])
        both = low + high
        result[large] = (
            (low - 0.5) * np.log(low / both)
            - (high - 0.5) * np.log1p(low / high)
            + 0.5 * np.log(2 * np.pi / both)
            + (_stirling_remainder(low) + _stirling_remainder(high) - _stirling_remainder(both))
        )
    return result


def _stirling_remainder(x: Array) -> Array:
    """Return log Γ(x) less Stirling's formula for it."""
    direct = special.gammaln(x) - (x - 0.5) * np.log(x) + x - 0.5 * np.log(2 * np.pi)
    series = (1 / 12 - (1 / 360 - 1 / (1260 * x**2)) / x**2) / x
    return np.where(x > STIRLING_SERIES_START, series, direct)


def sum_rows(x: Array) -> Array:
    """Sum over the first axis, with a rounding error that hardly grows with its length.

    NumPy sums pairwise only along the axis that is contiguous. Along any other it adds in turn, and
    a long sum is then so noisy that quadrature takes the noise for detail.
    """
    whole = len(x) - len(x) % ROWS_IN_TURN
    if not whole:
        return x.sum(axis=0)
    blocks = x[:whole].reshape(whole // ROWS_IN_TURN, ROWS_IN_TURN, *x.shape[1:])
    return sum_rows(blocks.sum(axis=1)) + x[whole:].sum(axis=0)


def add_logs(*terms: Array) -> Array:
    """Add log densities. The sum is NaN where huge terms cancel and leave only rounding."""
    total = sum(terms)
    error = SUM_ROUNDING * sum(map(np.abs, terms))
    if np.less_equal(error, MAX_SUM_ERROR).all():  # so every term is finite, too
        return np.asarray(total)
    total = np.where(error > MAX_SUM_ERROR + MAX_SUM_ERROR_SHARE * np.abs(total), np.nan, total)
    # Where one factor rules a point out, another may well be undefined.
    ruled_out = reduce(np.logical_or, (term == -np.inf for term in terms))
    return np.where(ruled_out, -np.inf, total)


def _softplus(x: Array) -> Array:
    """Return log(1 + exp(x)). It works in one array, since making large ones is slow."""
    result = np.copysign(x, -1.0, out=np.empty(np.shape(x)))
    np.log1p(np.exp(result, out=result), out=result)
    result += np.maximum(x, 0.0)
    return result


def _log1mexp(x: Array) -> Array:
    """Return log(1 - exp(x)), with all its digits both near zero and far from it."""
    return np.where(x > LOG1MEXP_SWITCH, np.log(-np.expm1(x)), np.log1p(-np.exp(x)))


def _log_ndtr_gap(low: Array, high: Array) -> Array:
    """Return log(Φ(high) - Φ(low)). It is NaN unless high > low, as rounding may make a tie."""
    # By symmetry, work in the lower tail, where Φ keeps its digits.
    low, high = np.minimum(low, -high), np.minimum(high, -low)
    result = np.array(np.log(special.ndtr(high) - special.ndtr(low)))
    if (far := high < NDTR_UNDERFLOW).any():
        log_low, log_high = special.log_ndtr(low[far]), special.log_ndtr(high[far])
        result[far] = log_high + _log1mexp(log_low - log_high)
    return np.where(result == -np.inf, np.nan, result)


def _weigh(weight: Array, x: Array) -> Array:
    """Multiply, but let a weight of zero give zero even where `x` is infinite or NaN."""
    return weight * x if np.isfinite(x).all() else np.where(weight == 0, 0.0, weight * x)


def _position(index: Array, length: Array) -> Array:
    """Return an index counted from the start, or NaN out of range."""
    from_start = np.where(index < 0, index + length, index)
    return np.where((index < -length) | (index >= length), np.nan, from_start)


def _ravel(batch: int, lengths: tuple[int, ...], *indices: Array) -> Array:
    place = indices[0]
    for index, length in zip(indices[1:], lengths[1:], strict=True):
        place = place * length + index
    return place


def _narrow(batch: int, target: tuple[str, bool], x: Array) -> Array:
    """Return integers that a type can hold. Any other is NaN or, if `strict`, is refused."""
    dtype, strict = target
    fits = (x >= np.iinfo(dtype).min) & (x <= np.iinfo(dtype).max) & (x == np.floor(x))
    if strict and not fits.all():
        raise NoExactSolution(
            f"its integer arithmetic gives {x[~fits][0]:g}, which PyMC's {dtype} cannot hold. "
            "Make one of the operands a float"
        )
    return np.where(fits, x, np.nan)


def _foreign(function: Callable[..., Array], *args: Any) -> Array:
    """Call code that is not ours, whose failure must not stop a fallback to MCMC."""
    try:
        with nullcontext() if isinstance(function, np.ufunc) else _one_at_a_time:
            return function(*args)
    except NoExactSolution:
        raise
    except Exception as failure:
        raise NoExactSolution(f"an operation of the model failed with {failure!r}") from failure


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "pow": np.power,
    "abs": np.abs,
    "sign": np.sign,
    "exp": np.exp,
    "log": np.log,
    "log1p": np.log1p,
    "complement": lambda x: 1.0 - x,
    "log_complement": lambda x: np.log1p(-x),
    "sigmoid": special.expit,
    "softplus": _softplus,
    "log1mexp": _log1mexp,
    "logaddexp": np.logaddexp,
    "erfc": special.erfc,
    "log_ndtr": special.log_ndtr,
    "log_ndtr_gap": _log_ndtr_gap,
    "gammaln": special.gammaln,
    "log_beta": log_beta,
    "trunc": np.trunc,
    "floor": np.floor,
    "maximum": np.maximum,
    "minimum": np.minimum,
    "switch": np.where,
    "weigh": _weigh,
    "require": lambda condition, x: np.where(condition, x, -np.inf),
    "joint": add_logs,
    "position": _position,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    # These two hold for NaN, so that an overflow stays unknown and is not taken for a constraint.
    "above": lambda a, b: ~(a <= b),
    "at_least": lambda a, b: ~(a < b),
    "and": np.logical_and,
    "or": np.logical_or,
    "not": np.logical_not,
}

POINTWISE = {*ELEMENTWISE, "power", "map", "ravel", "narrow"}  # with those that take a parameter

REDUCTIONS: dict[str, Callable[..., Array]] = {
    "sum": np.add.reduce,
    "prod": np.multiply.reduce,
    "max": np.maximum.reduce,
    "min": np.minimum.reduce,
    "all": np.all,
    "any": np.any,
    "logsumexp": _reduce_logs,
}


def compact(array: Array) -> Array:
    """Undo broadcasting: shrink to length 1 each axis that only repeats itself in memory."""
    if 0 not in array.strides:
        return array
    return array[tuple(slice(None) if stride else slice(1) for stride in array.strides)]


def flatten(x: Array, batch: int) -> Array:
    """Merge all axes but the last `batch` into one."""
    split = x.ndim - batch
    return x if split == 1 else x.reshape(prod(x.shape[:split]), *x.shape[split:])


def gather(batch: int, index: Array, x: Array) -> Array:
    """Pick elements by their flat positions."""
    flat, short = flatten(x, batch), compact(index)
    if short.shape == index.shape:
        return flat[index]
    return np.broadcast_to(flat[short], index.shape + flat.shape[1:])  # repeats are not copied


def concat(batch: int, _: None, *parts: Array) -> Array:
    """Join arrays end to end, each flattened."""
    flat = [flatten(part, batch) for part in parts]
    if len(shapes := {part.shape[1:] for part in flat}) == 1:
        return np.concatenate(flat)
    shape = (0 if 0 in lengths else max(lengths) for lengths in zip(*shapes, strict=True))
    joined, start = np.empty((sum(map(len, flat)), *shape), np.result_type(*flat)), 0
    for part in flat:
        joined[start : (start := start + len(part))] = part
    return joined


def linear(batch: int, matrix: Any, x: Array) -> Array:
    """Multiply a constant matrix, dense or sparse, by the flattened elements."""
    flat = flatten(x, batch)
    product = matrix @ flat.reshape(len(flat), prod(flat.shape[1:]))
    return product.reshape(matrix.shape[0], *flat.shape[1:])


def lookup(batch: int, _: None, table: Array, index: Array) -> Array:
    """Return table[index] for an index that varies in the batch, or NaN out of range."""
    valid = (index >= 0) & (index < len(table))
    row_axes, split = table.ndim - batch - 1, index.ndim - batch
    shape = index.shape[:split] + (1,) * row_axes + index.shape[split:]
    rows = np.where(valid, index, 0).astype(np.intp).reshape(shape)
    found = table[(rows, *np.indices(table.shape[1:], sparse=True))]
    return found if valid.all() else np.where(valid.reshape(shape), found, np.nan)


def scatter(batch: int, length: int, values: Array, index: Array) -> Array:
    """Add values into `length` bins, by an index that varies in the batch."""
    values, index = (flatten(a, batch) for a in np.broadcast_arrays(values, index))
    width = prod(values.shape[1:])
    valid = (index >= 0) & (index < length)
    bins = np.where(valid, index, 0).astype(np.intp) * width
    bins += np.arange(width).reshape(values.shape[1:])
    totals = np.bincount(bins.ravel(), np.where(valid, values, np.nan).ravel(), length * width)
    return totals.reshape(length, *values.shape[1:])


def recurrence(batch: int, _: None, offsets: Array, slopes: Array) -> Array:
    """Add to each row of offsets the row of the result before it, times that row's slope."""
    shape = np.broadcast_shapes(offsets.shape[1:], slopes.shape[1:])
    states = np.empty((len(offsets), *shape))
    states[:] = offsets
    rows = list(states if shape else states[:, None])
    for last, slope, state in zip(rows, slopes, rows[1:], strict=False):
        state += slope * last
    effort.spend(2 * states.size, len(states) // TURNS_PER_STEP)
    return states


def batch_first(function: Callable[..., Array], batch: int, *arrays: Array) -> Array:
    """Call a NumPy matrix function, which wants its batch axes in front."""
    front, back = tuple(range(batch)), tuple(range(-batch, 0))
    return np.moveaxis(function(*(np.moveaxis(a, back, front) for a in arrays)), front, back)


def matrix_function(function: Callable[..., Array], batch: int, *arrays: Array) -> Array:
    """Call a matrix function whose result has the last array's shape, with NaN where it fails."""

    def each(*stacks: Array) -> Array:
        try:
            return function(*stacks)
        except np.linalg.LinAlgError:  # one bad matrix fails the whole stack, so halve it
            shape = np.broadcast_shapes(*(a.shape[:-2] for a in stacks))
            if prod(shape) == 1:
                return np.full(shape + stacks[-1].shape[-2:], np.nan)
            flat = [
                np.broadcast_to(a, shape + a.shape[-2:]).reshape(-1, *a.shape[-2:]) for a in stacks
            ]
            halves = zip(*(np.array_split(a, 2) for a in flat), strict=True)
            results = np.concatenate([each(*half) for half in halves])
            return results.reshape(shape + results.shape[1:])

    return batch_first(each, batch, *arrays)


def cholesky(matrices: Array) -> Array:
    """Return the lower factors of a stack of matrices, with NaN for any that has none."""
    try:
        return np.linalg.cholesky(matrices)
    except np.linalg.LinAlgError:  # which does not say where, and far out many of them fail
        factors = np.empty(matrices.shape)
        for index in np.ndindex(matrices.shape[:-2]):
            factor, has_failed = linalg.lapack.dpotrf(matrices[index], lower=True)
            factors[index] = np.nan if has_failed else factor
        return factors


def solve_lower(lower: Array, right: Array) -> Array:
    """Solve stacks of lower triangular systems, with the stacks' axes in front."""
    stacks, size = np.broadcast_shapes(lower.shape[:-2], right.shape[:-2]), lower.shape[-1]
    if prod(stacks) < size:
        return linalg.solve_triangular(lower, right, lower=True, check_finite=False)
    x = np.empty(stacks + right.shape[-2:])  # SciPy would loop over the matrices, not their rows
    for row in range(size):
        known = (lower[..., row : row + 1, :row] @ x[..., :row, :])[..., 0, :]
        x[..., row, :] = (right[..., row, :] - known) / lower[..., row, row, None]
    return x


KERNELS: dict[str, Callable[..., Array]] = {
    "gather": gather,
    "concat": concat,
    "linear": linear,
    "lookup": lookup,
    "scatter": scatter,
    "ravel": _ravel,
    "narrow": _narrow,
    "power": lambda batch, exponent, x: x**exponent,
    "cumsum": lambda batch, axis, x: np.cumsum(x, axis),
    "recurrence": recurrence,
    "matmul": lambda batch, _, a, b: batch_first(np.matmul, batch, a, b),
    "solve": lambda batch, lower, *system: matrix_function(
        solve_lower if lower else np.linalg.solve, batch, *system
    ),
    "cholesky": lambda batch, _, a: batch_first(cholesky, batch, a),
    "map": lambda batch, function, *args: _foreign(function, *args),
    "row_sum": lambda batch, row_sum, inputs: row_sum(inputs),
    "shortcut": lambda batch, _, quick: quick,  # `evaluate` mends it where it is NaN
    "call": lambda batch, function, *args: _foreign(function, batch, *args),
}


_POWERS = {2.0: np.square, 0.5: np.sqrt}
_TESTS = ("gt", "ge", "eq", "and", "or", "not")


def kernel_for(op: str, data: Any, batch: int) -> Callable[..., Array]:
    """Return the function that carries out an operation on arrays with `batch` batch axes."""
    if op in ELEMENTWISE:
        return ELEMENTWISE[op]
    if op in REDUCTIONS:
        return partial(REDUCTIONS[op], axis=data)
    if op == "power" and data in _POWERS:
        return _POWERS[data]
    if op == "gather" and 0 in data.strides and compact(data).shape == data.shape:
        data = data.copy()  # so that a new axis need not be told from a repeat in every call
    return partial(KERNELS[op], batch, data)


def is_arithmetic(op: str, data: Any) -> bool:
    """Say whether an operation's kernel makes a new array of floats, or takes one as `out`."""
    if op == "power":
        return data in _POWERS
    return isinstance(ELEMENTWISE.get(op), np.ufunc) and op not in _TESTS


def run(op: str, data: Any, args: list[Array], batch: int) -> Array:
    """Carry out one operation on arrays that have `batch` batch axes."""
    return np.asarray(kernel_for(op, data, batch)(*args), dtype=float)
