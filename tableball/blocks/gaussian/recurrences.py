"""Recognise a linear recurrence that is written out, as a constant matrix times its shocks.

In an autoregression or a seasonal model, each state depends on all the shocks before it, so that
matrix is dense. But each shock is a combination of a few states, so its inverse is banded, and with
the states as the unknowns the whole problem is (Rue and Held 2005, "Gaussian Markov Random Fields",
section 1.2.1).

The rule is this. For each element of a variable, take a row of the matrix that ends at it, and
divide by that last entry. These rows make a triangular matrix T with ones on its diagonal. If T⁻¹
is much narrower than T, and is well conditioned, then T times the variable becomes the unknowns.

The Jacobian is 1. Starting values and unknown scales stay outside T, so no row grows as a scale
goes to zero, and a non-centred model keeps its accuracy there.
"""

from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np
from scipy import linalg, sparse

from tableball import memory
from tableball.blocks.gaussian.coefficients import BySymbol, by_symbol
from tableball.expr.affine import AffineSpace, Recurrence
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Variable, ancestry
from tableball.expr.rows import Rows
from tableball.expr.terms import Term

# With fewer shocks a dense matrix is as quick. With more, it takes seconds to invert.
FEWEST_SHOCKS, MOST_SHOCKS = 40, 4_000
MAX_ASPECT = 4  # of a matrix that is looked at. One that is further from square is a regression's
MOST_TRIED = 8  # matrices for one variable, which bounds the time that is spent in vain
FEWEST_ENTRIES = 3  # in T's average row. With fewer it is sparse already
MAX_WIDTH_SHARE = 1 / 2  # of T's width, which its inverse may have
# Beside the largest of its row and of its column, an entry this small is rounding: either from
# the making of the matrix, which is often by an inversion, or from our product with T⁻¹.
ROUNDING = 1e-12
MAX_CONDITION = 1e8  # of T. Shocks that are worked out from the states then keep eight digits
WORKING_MATRICES = 16  # dense arrays as large as the matrix, counting the indices of its entries


def adopt_recurrences(space: AffineSpace, squares: Sequence[Term]) -> None:
    """Make the states of any recurrences in the terms the unknowns of a space that is still new."""
    shocks = [v for v in space.starts if FEWEST_SHOCKS <= v.size <= MOST_SHOCKS]
    steps = ancestry(square.base for square in squares) if shocks else []
    recurrences: dict[Variable, Recurrence] = {}
    forms: dict[Expr, Rows] = {}
    for variable in shocks:
        for product in islice(_products(steps, variable), MOST_TRIED):
            form = space.form(product)
            if (recurrence := _recurrence(form, variable, space)) is not None:
                recurrences[variable], forms[product] = recurrence, form
                break
    for product, form in forms.items():
        for variable, recurrence in recurrences.items():
            form = _in_states(form, variable, recurrence, space)
        forms[product] = form
    space.adopt(recurrences, forms)


def _products(steps: Sequence[Expr], variable: Variable) -> Iterator[Expr]:
    """Yield the operations that may hold a recurrence's states. An unrolled loop ends in a join."""
    for step in steps:
        is_solution = step.op == "solve" and not step.args[0].variables
        may_hold_states = is_solution or step.op in ("linear", "cumsum", "concat")
        if may_hold_states and variable in step.variables and _is_workable(step.size, variable):
            yield step


def _is_workable(rows: int, variable: Variable) -> bool:
    """Say whether a matrix with so many rows is near enough to square, and has room."""
    is_near_square = variable.size / MAX_ASPECT <= rows <= variable.size * MAX_ASPECT
    return is_near_square and memory.fits(WORKING_MATRICES * rows * variable.size)


def _coefficients(form: Rows, variable: Variable, space: AffineSpace) -> BySymbol:
    """Return a variable's part of a form."""
    return by_symbol(form, space, space.starts[variable] + np.arange(variable.size))


def _recurrence(form: Rows, variable: Variable, space: AffineSpace) -> Recurrence | None:
    """Return the recurrence in a variable's coefficients, whether it runs forwards or backwards."""
    own = _coefficients(form, variable, space).matrix
    if own.nnz < FEWEST_ENTRIES * variable.size or not _is_workable(own.shape[0], variable):
        return None
    matrix = own.toarray()
    if not np.isfinite(matrix).all():
        return None
    for order in (np.s_[:], np.s_[::-1]):
        triangle = _triangle(matrix[:, order])
        if (inverse := _banded_inverse(triangle)) is not None:
            return Recurrence(triangle[order, order], sparse.csr_array(inverse[order, order]))
    return None


def _triangle(matrix: Array) -> Array:
    """Return T. An element at which no row ends, as in a gap in the data, stays an unknown."""
    size = matrix.shape[1]
    ends = size - 1 - (_without_rounding(matrix)[:, ::-1] != 0).argmax(axis=1)
    elements, rows = np.unique(ends, return_index=True)
    triangle = np.eye(size)
    triangle[elements] = matrix[rows] / matrix[rows, elements, None]
    return np.tril(triangle)


def _banded_inverse(triangle: Array) -> Array | None:
    """Return the inverse of T, if it is narrow, well conditioned and right but for rounding."""
    identity = np.eye(len(triangle))
    if np.count_nonzero(triangle) < FEWEST_ENTRIES * len(triangle):
        return None
    inverse = linalg.solve_triangular(triangle, identity, lower=True, check_finite=False)
    condition = np.linalg.norm(triangle, np.inf) * np.linalg.norm(inverse, np.inf)
    if not condition <= MAX_CONDITION:  # it may be NaN
        return None
    inverse = _without_rounding(inverse)
    if _width(inverse) > MAX_WIDTH_SHARE * _width(triangle):
        return None
    errors = triangle @ sparse.csr_array(inverse) - identity
    return inverse if np.abs(errors).max() <= ROUNDING else None


def _width(triangle: Array) -> float:
    """Return how far the average row reaches back, counting its entry on the diagonal."""
    return np.mean(1 + np.arange(len(triangle)) - (triangle != 0).argmax(axis=1))


def _without_rounding(matrix: Array) -> Array:
    """Return a matrix with zeros for the entries that are negligible in their row and column."""
    sizes = np.abs(matrix)
    largest = np.minimum(sizes.max(axis=0), sizes.max(axis=1, keepdims=True))
    return np.where(sizes <= ROUNDING * largest, 0.0, matrix)


def _in_states(form: Rows, variable: Variable, recurrence: Recurrence, space: AffineSpace) -> Rows:
    """Rewrite a form in a recurrence's states, so that what should cancel leaves nothing behind."""
    own = _coefficients(form, variable, space)
    product = own.matrix @ recurrence.to_shocks
    if _is_workable(product.shape[0], variable):
        product = _without_rounding(product.toarray())
    entries = sparse.coo_array(product)
    keys, columns = np.unique(
        space.keys(own.symbols[entries.row], space.starts[variable] + entries.col),
        return_inverse=True,
    )
    in_states = Rows.of(own.rows[entries.row], columns, entries.data, form.matrix.shape[0], keys)
    return in_states.plus(own.others)
