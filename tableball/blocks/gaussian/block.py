"""Eliminate, as one block, the variables whose log density given the rest is a sum of squares.

Their terms are written as -|A·x + c|² / 2, where A and c may depend on the outer variables. That is
a linear least-squares problem, and its QR factorisation gives the integral, the means, the
variances and draws (Rue and Held 2005, "Gaussian Markov Random Fields", chapter 2).
"""

from collections.abc import Callable, Sequence, Set
from typing import Self

import numpy as np

from tableball import memory
from tableball.blocks import obstacles
from tableball.blocks.contract import Block, Conditional, QuantileMap, Split, States
from tableball.blocks.gaussian.combinations import JointMoments, LinearCombinations
from tableball.blocks.gaussian.compression import compressed
from tableball.blocks.gaussian.normal import NORMAL
from tableball.blocks.gaussian.sparse_qr.numeric import NumericQR
from tableball.blocks.gaussian.sparse_qr.ordering import GAUSSIAN_MATRICES
from tableball.blocks.gaussian.sparse_qr.symbolic import ENTRY_CELLS, SymbolicQR, analyse
from tableball.blocks.gaussian.walks import find_walks
from tableball.errors import Refusal
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace, obstacle
from tableball.expr.kernels import Array, linear, matrix_function
from tableball.expr.nodes import Expr, PointDict, Variable, evaluate, footprint
from tableball.expr.rows import Rows, stacked
from tableball.expr.terms import Term, expand
from tableball.factors import Factor

# Added to each variance, as a share of it, so that Cholesky's method bears a perfect correlation.
JITTER = 1e-13
JITTER_FLOOR = np.finfo(float).tiny  # added too, so that it bears a variance of zero
# A diagonal entry of R this small beside its column is rounding: the rows leave that unknown free.
SINGULAR = 1e-11
# The residuals are what is left of the constants, and have this share of them as rounding error.
UNIT_ROUNDOFF = 1e-16
MAX_RESIDUAL_ERROR = 1e-3  # relative to 1 + their length; past it, the log mass is unknown
GAUSSIAN_PEAK_WIDTHS = 4  # a batch is sized as if its peak were this many arrays of `width` cells


class Gaussian(Block):
    """Jointly normal variables.

    Parameters
    ----------
    variables : sequence of Variable
    squares : sequence of Term
        Negative weights on the squares of expressions that are affine in the variables.
    dense_walks : bool
        Whether to keep the steps of a walk as the unknowns. That is slow, but bears tiny steps.
    """

    method = "linear-Gaussian"
    has_bounded_terms = True

    def __init__(
        self, variables: Sequence[Variable], squares: Sequence[Term], dense_walks: bool = False
    ) -> None:
        self.variables, self._squares = list(variables), squares
        self._walks = {} if dense_walks else find_walks(variables, squares)
        self._space = space = AffineSpace(variables, self._walks)
        self._rows = {square: _whitened(square, space) for square in squares}
        no_rows = Rows(np.empty((0, 1)), np.array([space.size]))
        form = stacked([self._rows[square] for square in squares] or [no_rows])
        memory.make_room(ENTRY_CELLS * form.filled, GAUSSIAN_MATRICES)
        rows, columns, self._entries = space.entries(form)
        self._pattern = rows, columns
        symbolic = self._symbolic
        # The matrix that adds up the entries of each column.
        self._column_sums = Rows.of(
            columns, np.arange(len(rows)), np.ones(len(rows)), space.size + 1, rows
        ).matrix

        entries_width, entries_cost = footprint([self._entries])
        self._peak = symbolic.peak + 2 * entries_width  # the entries, and their squares
        memory.check(self._peak + symbolic.nbytes / memory.CELL, GAUSSIAN_MATRICES)
        self.width = max(entries_width, symbolic.width, self._peak // GAUSSIAN_PEAK_WIDTHS)
        self.cost = entries_cost + symbolic.cost

    @classmethod
    def suits(cls, variable: Variable) -> bool:
        """Take continuous variables that have no bound."""
        return not variable.discrete and variable.unbounded

    @classmethod
    def split(cls, log_density: Expr, variables: Set[Variable], factor: Factor) -> Split | Refusal:
        """Take the terms that are a negative weight on the square of an affine expression."""
        split = Split([], [])
        for term in expand(log_density, variables):
            involved = term.base.variables & variables
            if not involved:
                split.rest.append(term.value())
            elif term.statistic != 2 or term.weight.range.high > 0:
                return obstacles.unrecognised(term, involved, factor)
            elif step := obstacle(term.base, involved):
                through = obstacles.operation(step)
                return Refusal(f"it enters {factor.name} through {through}, which is not linear")
            else:
                split.taken.append(term)
        return split

    @classmethod
    def build(
        cls, variables: Sequence[Variable], terms: Sequence[Term], states: States
    ) -> list[Self]:
        """Return one block for them all."""
        return [cls(variables, terms)]

    def log_mass(self, point: PointDict) -> Array:
        """Return the log of the integral over the variables, which is +inf if it is improper.

        It is NaN where the residuals are lost in the rounding of far larger constants.
        """
        [entries] = evaluate([self._entries], point)
        qr = self._factorise_entries(entries)
        diagonal = np.abs(qr.diagonal)
        log_volume = self._space.size / 2 * np.log(2 * np.pi) - np.log(diagonal).sum(axis=0)
        log_mass = log_volume - qr.residual_squares / 2

        column_lengths = np.sqrt(linear(1, self._column_sums, entries**2))
        of_unknowns, of_constant = column_lengths[:-1], column_lengths[-1]
        allowed_error = MAX_RESIDUAL_ERROR * (1 + np.sqrt(qr.residual_squares))
        log_mass = np.where(UNIT_ROUNDOFF * of_constant > allowed_error, np.nan, log_mass)
        is_singular = (diagonal <= SINGULAR * of_unknowns).any(axis=0)
        return np.where(is_singular, np.inf, log_mass)

    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> PointDict:
        """Return one draw for each point."""
        return self.from_scores(point, rng.standard_normal((self._space.size, count)))[0]

    def from_scores(self, point: PointDict, scores: Array) -> tuple[PointDict, Array]:
        """Return the values that standard normal scores stand for, and the log Jacobian."""
        qr = self._factorise(point)
        return self._space.point(qr.solve(scores)), -np.log(np.abs(qr.diagonal)).sum(axis=0)

    def describe(self, variable: Variable, given: str) -> str:
        """Name the normal family, with its parameters for a scalar that is given nothing."""
        if given or variable.size > 1:
            return f"Normal{given}"
        combinations = LinearCombinations(variable, self._space, self._factorise)
        mean, variance = combinations.moments({}).ravel()
        return f"Normal({mean:.6g}, {np.sqrt(variance):.6g})"

    def has_conditional(self, expr: Expr) -> bool:
        """Say whether an expression is affine in the variables."""
        return obstacle(expr, expr.variables & self._space.targets) is None

    def conditional(self, expr: Expr) -> Conditional | None:
        """Return a normal for each element, if the expression is affine in the variables."""
        if not self.has_conditional(expr):
            return None
        combinations = LinearCombinations(expr, self._space, self._factorise)

        def arguments(point: PointDict) -> Array:
            means, variances = combinations.moments(point)
            return np.stack([means, np.sqrt(variances)])

        return Conditional(NORMAL, arguments, independent=expr.size == 1)

    def covariance(self, expr: Expr) -> Callable[[PointDict], Array] | None:
        """Return a function for the covariances, if the expression is affine in the variables."""
        if not self.has_conditional(expr):
            return None
        mean_and_covariance = JointMoments(expr, self._space, self._factorise)
        return lambda point: mean_and_covariance(point)[1]

    def quantile_map(self, scalars: Sequence[Expr]) -> QuantileMap | None:
        """Return mean + L·scores, where L is the Cholesky factor of the covariance."""
        vector = layout.concat(scalars)
        if not self.has_conditional(vector):
            return None
        mean_and_covariance = JointMoments(vector, self._space, self._factorise)
        identity = np.eye(len(scalars))[..., None]

        def values(point: PointDict, scores: Array) -> Array:
            means, covariance = mean_and_covariance(point)
            jittered = covariance + identity * (JITTER * covariance + JITTER_FLOOR)
            lower = matrix_function(np.linalg.cholesky, 1, jittered)
            return means + (lower * scores).sum(axis=1)

        return QuantileMap(values, normal_scores=True)

    def absorb(self, terms: Sequence[Term]) -> list[Expr]:
        """Return the sum of some of the squares, in about as many rows as there are unknowns."""
        form = compressed(stacked([self._rows[term] for term in terms]))
        if not form.filled:
            return []
        residuals = self._space.expression(form, form.matrix.shape[:1])
        return [a.mul(-0.5, a.power(residuals, 2))]

    def safer(self) -> Block:
        """Return the block with any walk solved in its steps, and not in its positions."""
        return Gaussian(self.variables, self._squares, dense_walks=True) if self._walks else self

    @memory.kept
    def _symbolic(self) -> SymbolicQR:
        return analyse(*self._pattern, self._space.size)

    def _factorise(self, point: PointDict) -> NumericQR:
        return self._factorise_entries(*evaluate([self._entries], point))

    def _factorise_entries(self, entries: Array) -> NumericQR:
        symbolic, batch = self._symbolic, entries.shape[1]
        memory.make_room(self._peak * batch + symbolic.nbytes / memory.CELL, GAUSSIAN_MATRICES)
        return NumericQR(symbolic, entries)


def _whitened(square: Term, space: AffineSpace) -> Rows:
    """Return rows whose sum of squares is -2 times the term, so that each is standard normal."""
    # Each weight is a number times a symbol, and the root of each symbol is taken only once.
    numbers, symbols = space.separate(square.weight)
    distinct, symbol_of_row = np.unique(symbols, return_inverse=True)
    roots = a.power(a.apply("abs", space.values(distinct)), 0.5)
    pieces = []
    for some, form in space.pieces(square.base):
        form = form.times(np.sqrt(2 * np.abs(numbers[some])))
        form = space.scaled(form, layout.gather(roots, symbol_of_row[some]))
        pieces.append(compressed(form))
    return pieces[0] if len(pieces) == 1 else compressed(stacked(pieces))
