"""Rewrite a multivariate normal density whose covariance is one or two scales on fixed matrices.

As written, s·K + t·N is factorised again at every point. But one generalised eigendecomposition
gives a matrix W for which W·N·Wᵀ = I and W·K·Wᵀ = Λ (Golub and Van Loan, "Matrix Computations",
section 8.7). The residuals W·r are then independent, and their variances are s·Λ + t.

That W is no Cholesky factor. So only what is the same for every factor is replaced: the sum of the
squared residuals, the log determinant, and the test that the matrix is positive definite.
"""

from collections.abc import Callable, Iterable
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg

from tableball import effort, memory
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array, concat
from tableball.expr.nodes import Expr, ancestry, constant, fold, replace

FEWEST_ROWS = 10  # a smaller matrix is as quick to factorise at every point
MAX_SUMMANDS = 4  # of a matrix, before those that are multiples of one another are joined
MAX_STEPS = 100  # in a matrix's expression. A longer one is not a sum of a few fixed matrices
EIGEN_MATRICES = 12  # as large as the covariance, which are held at once
EIGEN_COST = 0.5  # operations, as a multiple of the cube of its side
# An eigenvalue's error is a share of the largest. So the diagonal of K may vary by no more than
# this factor beside that of N, and N's condition may be no more than this.
MAX_DIAGONAL_SPREAD, MAX_CONDITION = 1e4, 1e6
ROUNDING = 1e-15  # as a share of the largest entry, or of the largest eigenvalue for each row
# K has a low rank if each eigenvalue is either rounding, or above this share of the largest.
RANK_GAP = 1e-8
LEAST_SHARE = 1e-13  # of the largest variance, or of a residual. Any less has under three digits

type Summands = dict[Expr | None, Array]
"""Constant arrays, by the scalar that multiplies each. None stands for the number 1."""


class _Whitening(NamedTuple):
    """A constant matrix, after which residuals are independent and have these variances."""

    matrix: Array
    variances: Expr
    log_determinant: float
    is_lost: Expr = constant(0.0)  # whether rounding would decide the density


def with_fixed_factors(log_density: Expr) -> Expr:
    """Return the same log density, with no factorisation left of a matrix that has this form."""
    steps = ancestry([log_density])
    replacements: dict[Expr, Expr] = {}
    for factor in steps:
        if factor.op == "cholesky" and factor.size == factor.shape[-1] ** 2 >= FEWEST_ROWS**2:
            uses = {step: use for step in steps if (use := _use_of(factor, step)) is not None}
            if uses and (whitening := _whitening(factor.args[0])) is not None:
                replacements |= {step: use(whitening) for step, use in uses.items()}
    return replace([log_density], replacements)[0] if replacements else log_density


def _use_of(factor: Expr, step: Expr) -> Callable[[_Whitening], Expr] | None:
    """Return how to rewrite a step, if its value is the same for any root of the covariance."""
    if step.op not in ("sum", "all"):
        return None
    [inner], size = step.args, factor.shape[-1]
    if inner.op in ("log", "gt") and step.size == 1:
        places = layout.places_in(inner.args[0], factor)
        if places is None or not np.array_equal(places, np.arange(size) * (size + 1)):
            return None
        if (step.op, inner.op) == ("sum", "log") and inner.size == size:
            return lambda whitening: layout.reshape(_half_log_determinant(whitening), step.shape)
        if (step.op, inner.op) == ("all", "gt") and a.equals(inner.args[1], 0):
            return lambda whitening: layout.reshape(_is_definite(whitening), step.shape)
    solution = _summed_solution(step) if step.op == "sum" else None
    if solution is None or not _is_whole(solution.args[0], factor):
        return None
    return lambda whitening: replace([step], {solution: _scores(whitening, solution.args[1])})[0]


def _summed_solution(total: Expr) -> Expr | None:
    """Return the solution of some linear systems, if a sum adds up the squares of each column."""
    [inner] = total.args
    squares = inner.args[0] if inner.op == "gather" else inner
    if squares.op != "power" or squares.data != 2 or len(squares.shape) != 2:
        return None
    [solution], (size, columns) = squares.args, squares.shape
    if solution.op != "solve":
        return None
    places = inner.data if inner.op == "gather" else layout.positions(inner.shape)
    last = range(-len(total.data), 0)
    added = np.sort(np.moveaxis(places, total.data, last).reshape(total.size, -1))
    whole_columns = added[:, :1] % columns + columns * np.arange(size)
    return solution if np.array_equal(added, whole_columns) else None


def _is_whole(matrix: Expr, factor: Expr) -> bool:
    """Say whether a matrix is the factor, but for its shape and for clearing its upper triangle."""
    while matrix is not factor and matrix.size == factor.size:
        if matrix.op == "gather" and (matrix.data.ravel() == np.arange(matrix.size)).all():
            matrix = matrix.args[0]
        elif matrix.op == "weigh" and not matrix.args[0].variables:
            if not (matrix.args[0].data == np.tri(factor.shape[-1])).all():
                return False
            matrix = matrix.args[1]
        else:
            return False
    return matrix is factor


def _half_log_determinant(whitening: _Whitening) -> Expr:
    logs = layout.broadcast(a.log(whitening.variances), whitening.matrix.shape[:1])
    half = a.sub(a.mul(0.5, a.total(logs)), whitening.log_determinant)
    return a.switch(whitening.is_lost, np.nan, half)


def _is_definite(whitening: _Whitening) -> Expr:
    return layout.reduce("all", a.apply("gt", whitening.variances, 0))


def _scores(whitening: _Whitening, residuals: Expr) -> Expr:
    sds = a.power(whitening.variances, 0.5)
    independent = a.matmul(constant(whitening.matrix), residuals)
    return a.div(independent, layout.reshape(sds, (sds.size, 1)))


def _whitening(covariance: Expr) -> _Whitening | None:
    """Return the whitening of a covariance, if it has this form and that would be accurate."""
    size = covariance.shape[-1]
    if len(ancestry([covariance])) > MAX_STEPS or not memory.fits(EIGEN_MATRICES * size**2):
        return None
    with np.errstate(all="ignore"):
        [summands] = fold([covariance], _summands, {})
    if summands is None or not all(np.isfinite(matrix).all() for matrix in summands.values()):
        return None
    # Cholesky's method reads only the lower triangle.
    parts = _joined((scale, np.tril(x.reshape(size, size))) for scale, x in summands.items())
    if len(parts) not in (1, 2):
        return None
    effort.spend(EIGEN_COST * size**3)
    for (scale, lower), *others in (parts, parts[::-1]):  # either may be the positive definite one
        try:
            root = linalg.cholesky(lower, lower=True)
        except linalg.LinAlgError:
            continue
        inverse = linalg.solve_triangular(root, np.eye(size), lower=True)
        whitening = _Whitening(inverse, scale, float(np.log(inverse.diagonal()).sum()))
        if not others:
            return whitening
        if (found := _of_both(whitening, lower.diagonal(), *others[0])) is not None:
            return found
    return None


def _of_both(first: _Whitening, diagonal: Array, scale: Expr, lower: Array) -> _Whitening | None:
    """Rotate the whitening of one matrix, so that it also makes a second one diagonal."""
    ratios = np.abs(lower.diagonal()) / diagonal
    if ratios.max() > MAX_DIAGONAL_SPREAD * ratios[ratios > 0].min(initial=np.inf):
        return None
    if (first.matrix**2 * diagonal).max() > MAX_CONDITION:
        return None
    second = lower + np.tril(lower, -1).T
    values, vectors = np.linalg.eigh(first.matrix @ second @ first.matrix.T)
    values, least = _without_rounding(values)
    variances = a.add(first.variances, a.weigh(values, scale))
    is_lost = a.apply("gt", a.mul(least, scale), first.variances) if least else first.is_lost
    return _Whitening(vectors.T @ first.matrix, variances, first.log_determinant, is_lost)


def _without_rounding(values: Array) -> tuple[Array, float]:
    """Return K's eigenvalues, and the least noise beside K for which the density can be known.

    Those of a low rank are exactly zero, and then only the residuals' own rounding is in the way.
    Those of a smooth kernel fade into rounding, so they must be hidden by the noise.
    """
    largest = np.abs(values).max()
    shares = np.abs(values) / largest
    is_rounding = shares < ROUNDING * len(values)
    if is_rounding.any() and shares[~is_rounding].min() > RANK_GAP:
        return np.where(is_rounding, 0.0, values), LEAST_SHARE**2 * largest
    least = LEAST_SHARE * largest if shares.min() < LEAST_SHARE else 0.0
    return np.where(is_rounding & (values < 0), 0.0, values), least


def _joined(summands: Iterable[tuple[Expr | None, Array]]) -> list[tuple[Expr, Array]]:
    """Join the matrices that are multiples of one another. The sparsest comes first."""
    parts: list[tuple[Expr, Array]] = []
    for key, matrix in summands:
        scale, place = constant(1.0) if key is None else key, np.abs(matrix).argmax()
        if not (largest := matrix.flat[place]):
            continue
        for number, (other_scale, other) in enumerate(parts):
            ratio = largest / other.flat[place] if other.flat[place] else 0.0
            if (np.abs(matrix - ratio * other) <= ROUNDING * np.abs(matrix)).all():
                parts[number] = a.add(other_scale, a.mul(ratio, scale)), other
                break
        else:
            parts.append((scale, matrix))
    return sorted(parts, key=lambda part: np.count_nonzero(part[1]))


def _summands(step: Expr, args: list[Summands | None]) -> Summands | None:
    """Write an operation as a few scalars times constant arrays, given its arguments as such."""
    if not step.variables:
        return {None: step.data}
    if step.size == 1:
        return {layout.reshape(step, ()): np.ones(step.shape)}
    if step.op == "gather" and args[0] is None and np.ptp(step.data) == 0:
        return {layout.gather(step.args[0], step.data.flat[0]): np.ones(step.shape)}
    known = [arg for arg in args if arg is not None]
    if not known or len(known) < len(args):
        return None
    total: Summands = {}
    for scale, array in _expanded(step, known):
        total[scale] = total.get(scale, 0.0) + np.broadcast_to(array, step.shape)
    return total if 0 < len(total) <= MAX_SUMMANDS else None


def _expanded(step: Expr, args: list[Summands]) -> list[tuple[Expr | None, Array]]:
    """List an operation's summands, or none if it is not known to have such a form."""
    left, right = args[0].items(), args[-1].items()
    match step.op:
        case "add" | "sub":
            return [*left, *((s, x if step.op == "add" else -x) for s, x in right)]
        case "mul" | "matmul":
            times = np.multiply if step.op == "mul" else np.matmul
            return [(_times(s, t), times(x, y)) for (s, x), (t, y) in product(left, right)]
        case "div" if len(right) == 1:
            return [(_times(s, _inverse(t)), x / y) for (s, x), (t, y) in product(left, right)]
        case "solve" if len(left) == 1 and not step.data:
            try:
                pairs = product(left, right)
                return [(_times(_inverse(s), t), np.linalg.solve(x, y)) for (s, x), (t, y) in pairs]
            except np.linalg.LinAlgError:
                return []
        case "gather":
            return [(s, x.ravel()[step.data]) for s, x in left]
        case "concat":
            zeros = [np.zeros(arg.shape) for arg in step.args]
            return [
                (s, concat(0, None, *zeros[:place], x, *zeros[place + 1 :]))
                for place, arg in enumerate(args)
                for s, x in arg.items()
            ]
    return []


def _times(one: Expr | None, other: Expr | None) -> Expr | None:
    if one is None:
        return other
    return one if other is None else a.mul(one, other)


def _inverse(scale: Expr | None) -> Expr | None:
    return None if scale is None else a.power(scale, -1)
