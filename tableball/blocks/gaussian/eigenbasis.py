"""Make a problem diagonal, where two scales multiply fixed rows.

In a pedigree, a ridge regression or a Gaussian process with a fixed kernel, many unknowns u enter
only as w₁·A₁·u in the prior and as w₂·A₂·u in the data, where the matrices are constant. Let
A₁ = Q·R, and let P·Σ·Vᵀ be the singular value decomposition of A₂·R⁻¹. In the unknowns v = Vᵀ·R·u,
and with the rows rotated, the two matrices become I and Σ. This is simultaneous diagonalisation, as
used for mixed models by Kang and others (2008, "Efficient control of population structure in model
organism association mapping"). After it, a point costs about n·p² where it had cost n³.

The p other unknowns, such as the fixed effects, are the *border*. Their columns are only rotated.
"""

from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse

from tableball import effort, memory
from tableball.expr.affine import AffineSpace
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, PointDict, evaluate
from tableball.expr.rows import Rows

# With fewer unknowns a dense matrix is as quick. With more, the decomposition takes a minute.
FEWEST_DIAGONALISED, MOST_DIAGONALISED = 12, 4_000
MAX_BORDER_SHARE = 1 / 2  # of the number of those unknowns. A wider border would undo the gain
MOST_IF_SPARSE = 400  # unknowns. Sparse rows, such as a random walk's, gain only up to this many
LEAST_DENSE_FILL = 1 / 8  # of a square matrix. Rows with fewer entries count as sparse
# How far rounding may grow, beside the length of a column, in the decomposition and in the inverse
# of R. Some nine digits are then left. Columns of very unlike sizes are left to QR.
MAX_GROWTH = 1e7
MAX_CONDITION = 1e14  # of the rows at one point, past which its mass counts as unknown
DECOMPOSITION_MATRICES = 12  # dense arrays as large as the rows, which are held at once
DECOMPOSITION_COST = 1.0  # operations, as a multiple of the cube of the number of unknowns


class Eigenbasis(NamedTuple):
    """A change of variables, after which each new unknown is in only two rows.

    Attributes
    ----------
    unknowns : ndarray
        The places of u among all the unknowns, which v takes over.
    to_plain : ndarray
        The matrix that turns v into u.
    log_jacobian : float
    singular_values : ndarray
    scales : Expr
        w₁ and w₂, and then the symbol of each column of the border.
    border : ndarray
        The unknown of each of those columns. One is the constant.
    border_rows : ndarray
        Their numbers, by group, new unknown and column.
    """

    unknowns: Array
    to_plain: Array
    log_jacobian: float
    singular_values: Array
    scales: Expr
    border: Array
    border_rows: Array

    @property
    def may_be_lost(self) -> bool:
        """Whether some direction is all but free of the second rows, so that `is_lost` may hold."""
        return bool(self.singular_values[0] > MAX_CONDITION * self.singular_values[-1])

    def is_lost(self, point: PointDict) -> Array:
        """Say where the tightest directions are finer than the rounding of the loosest.

        The log mass would still be right there, but a standardised residual would be only noise.
        """
        [scales] = evaluate([self.scales], point)
        tightest, loosest = np.hypot(scales[0], scales[1] * self.singular_values[[0, -1], None])
        return tightest > MAX_CONDITION * loosest

    def given_border(self, point: PointDict) -> tuple[Array, Array]:
        """Return the variance of each new unknown given the border, and the slopes of its mean.

        The new unknowns are then independent. The slopes are by unknown, column and point.
        """
        [scales] = evaluate([self.scales], point)
        first, second = scales[0], scales[1] * self.singular_values[:, None]
        sds = 1 / np.hypot(first, second)
        pulls = np.stack([first * sds * sds, second * sds * sds], axis=1)
        return sds**2, -(self.border_rows.transpose(1, 2, 0) @ pulls) * scales[2:]


class _Pair(NamedTuple):
    """Two symbols, and the unknowns that the first multiplies and that no third one does."""

    first: int
    second: int
    unknowns: Array


def diagonalised(form: Rows, space: AffineSpace) -> tuple[Eigenbasis, Rows] | None:
    """Return new unknowns and the rows in them, if that saves work and is accurate."""
    if space.size < FEWEST_DIAGONALISED:
        return None
    for pair in _pairs(form, space):
        if (found := _diagonalised(form, space, pair)) is not None:
            return found
    return None


def _pairs(form: Rows, space: AffineSpace) -> list[_Pair]:
    """List the two symbols that share the most unknowns, in each order that is worth trying."""
    symbols, unknowns = space.split(np.unique(form.keys[abs(form.matrix).sum(axis=0) != 0]))
    counts = np.bincount(unknowns, minlength=space.size + 1)
    of_two = (counts[unknowns] == 2) & (unknowns < space.size)
    both = symbols[of_two][np.argsort(unknowns[of_two], kind="stable")].reshape(-1, 2)
    if not len(both):
        return []
    distinct, times = np.unique(both, axis=0, return_counts=True)
    one, other = distinct[times.argmax()]
    excluded = np.append(unknowns[(symbols != one) & (symbols != other)], space.size)
    pairs = [
        _Pair(first, second, np.setdiff1d(unknowns[symbols == first], excluded))
        for first, second in ((one, other), (other, one))
    ]
    pairs.sort(key=lambda pair: -len(pair.unknowns))
    return [pair for pair in pairs if _saves_work(len(pair.unknowns), form, space)]


def _saves_work(size: int, form: Rows, space: AffineSpace) -> bool:
    """Say whether it is worth diagonalising so many of the unknowns."""
    if not FEWEST_DIAGONALISED <= size <= MOST_DIAGONALISED:
        return False
    has_narrow_border = space.size - size <= MAX_BORDER_SHARE * size
    return has_narrow_border and (
        size <= MOST_IF_SPARSE or form.filled >= LEAST_DENSE_FILL * size**2
    )


def _diagonalised(form: Rows, space: AffineSpace, pair: _Pair) -> tuple[Eigenbasis, Rows] | None:
    size, in_border = len(pair.unknowns), ~np.isin(space.split(form.keys)[1], pair.unknowns)
    width = size + in_border.sum()
    if in_border.sum() > size or not memory.fits(
        DECOMPOSITION_MATRICES * form.matrix.shape[0] * width
    ):
        return None
    matrix = form.matrix if form.dense else sparse.csc_array(form.matrix)
    border = _dense(matrix[:, in_border])
    first, second = (_columns(form, space.keys(s, pair.unknowns)) for s in pair[:2])
    in_first, in_second = first.any(axis=1), second.any(axis=1)
    is_finite = all(np.isfinite(x).all() for x in (first, second, border))
    if (in_first & in_second).any() or in_first.sum() < size or not is_finite:
        return None
    if max(np.count_nonzero(x, axis=1).max() for x in (first, second)) == 1:
        return None  # no row joins two of the unknowns, so the sparse QR takes them in one round
    effort.spend(DECOMPOSITION_COST * size**3)
    upper = _triangle(first[in_first], border[in_first])
    if (inverse := _accurate_inverse(upper[:size, :size])) is None:
        return None
    lower = _triangle(second[in_second], border[in_second])
    whitened = lower[:size, :size] @ inverse
    first_lengths, second_lengths = (np.linalg.norm(x, axis=0) for x in (first, second))
    errors = np.linalg.norm(whitened) * first_lengths  # in each column of A₂, in roundings
    if (errors > MAX_GROWTH * second_lengths)[second_lengths > 0].any():
        return None
    left, singular_values, right = linalg.svd(whitened, check_finite=False)
    # With fewer rows than unknowns, the singular values that are missing are exactly zero.
    missing = size - len(singular_values)
    singular_values = np.pad(singular_values, (0, missing))
    rotated = [
        right @ upper[:size, size:],
        np.pad(left.T @ lower[:size, size:], ((0, missing), (0, 0))),
    ]
    border_symbols, border_unknowns = space.split(form.keys[in_border])
    basis = Eigenbasis(
        pair.unknowns,
        inverse @ right.T,
        float(np.log(np.abs(inverse.diagonal())).sum()),
        singular_values,
        space.values(np.r_[pair.first, pair.second, border_symbols]),
        border_unknowns,
        np.array(rotated),
    )
    others = [upper[size:, size:], lower[size:, size:], border[~(in_first | in_second)]]
    keys = [space.keys(symbol, pair.unknowns) for symbol in pair[:2]]
    return basis, _arrow(basis, np.vstack(others), np.r_[*keys, form.keys[in_border]])


def _dense(matrix: Array | sparse.sparray) -> Array:
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def _columns(form: Rows, keys: Array) -> Array:
    """Return the column for each of some sorted keys, which is zero if the form has none."""
    used = np.flatnonzero(np.isin(form.keys, keys))
    places = used, np.searchsorted(keys, form.keys[used])
    picker = sparse.csr_array((np.ones(len(used)), places), shape=(len(form.keys), len(keys)))
    return _dense(form.matrix @ picker)


def _triangle(own: Array, border: Array) -> Array:
    return np.linalg.qr(np.hstack([own, border]), "r")


def _accurate_inverse(triangle: Array) -> Array | None:
    """Invert R, unless it is ill conditioned even with columns of one length."""
    if not triangle.diagonal().all():
        return None
    inverse = linalg.solve_triangular(triangle, np.eye(len(triangle)), check_finite=False)
    lengths = np.linalg.norm(triangle, axis=0)
    return inverse if np.abs(lengths[:, None] * inverse).max() <= MAX_GROWTH else None


def _arrow(basis: Eigenbasis, other_rows: Array, keys: Array) -> Rows:
    """Lay out the two diagonals beside the border, above the rows that hold only the border."""
    size = len(basis.unknowns)
    border = np.vstack([*basis.border_rows, other_rows])
    diagonal = np.r_[np.ones(size), basis.singular_values]
    own = sparse.diags_array(diagonal, shape=(len(border), 2 * size))
    return Rows(sparse.hstack([own, sparse.csr_array(border)], format="csr"), keys)
