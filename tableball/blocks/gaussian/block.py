"""Eliminate, as one block, the variables whose log density given the rest is a sum of squares.

That is a linear least-squares problem, and its QR factorisation gives the integral, the means, the
variances and draws (Rue and Held 2005, "Gaussian Markov Random Fields", chapter 2).
"""

from collections.abc import Callable, Sequence, Set
from typing import Any, NamedTuple, Self

import numpy as np

from tableball import memory
from tableball.blocks import obstacles
from tableball.blocks.contract import Block, Conditional, QuantileMap, Split, States
from tableball.blocks.gaussian.normal import NORMAL
from tableball.blocks.gaussian.sparse_qr import (
    DENSE,
    ENTRY_CELLS,
    QR_COPIES,
    WHAT,
    Factorisation,
    SymbolicQR,
)
from tableball.errors import Refusal
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace, obstacle
from tableball.expr.kernels import Array, linear, matrix_function, selection
from tableball.expr.nodes import (
    Expr,
    PointDict,
    Variable,
    ancestry,
    batch_of,
    evaluate,
    footprint,
)
from tableball.expr.ranges import Range
from tableball.expr.rows import Rows, stacked
from tableball.expr.terms import Term, expand
from tableball.factors import Factor

# Added to each variance, as a share of it, so that Cholesky's method bears a perfect correlation.
JITTER = 1e-13
POSITIVE = Range(0.0, np.inf)
TINY = np.finfo(float).tiny
# A pivot this small beside its column is rounding: the rows do not pin that unknown down.
SINGULAR = 1e-11
ROWS_AT_ONCE = 2_000
WIDTHS = 4  # a batch is sized as if its peak were this many arrays of the block's width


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
        self._walks = {} if dense_walks else _walks(variables, squares)
        self.space = AffineSpace(variables, self._walks)
        nothing = Rows(np.empty((0, 1)), np.array([self.space.size]))
        self._rows = {term: self._whitened(term) for term in squares}
        form = stacked([self._rows[term] for term in squares] or [nothing])
        memory.make_room(ENTRY_CELLS * form.filled, WHAT)
        rows, unknowns, self._values = self.space.entries(form)
        self._pattern = rows, unknowns
        plan = self._plan
        self._by_unknown = Rows.of(
            unknowns, np.arange(len(rows)), np.ones(len(rows)), self.space.size + 1, rows
        ).matrix
        width, cost = footprint([self._values])
        self._peak = plan.peak + 2 * width  # the values, and their squares
        memory.check(self._peak + plan.nbytes / memory.CELL, WHAT)
        self.width, self.cost = max(width, plan.width, self._peak // WIDTHS), cost + plan.cost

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

    def safer(self) -> Block:
        """Return the block with any walk solved in its steps, and not in its running totals."""
        return Gaussian(self.variables, self._squares, dense_walks=True) if self._walks else self

    def describe(self, variable: Variable, given: str) -> str:
        """Name the normal family, with its parameters for a scalar that is given nothing."""
        if given or variable.size > 1:
            return f"Normal{given}"
        mean, variance = self._moments(variable)({}).ravel()
        return f"Normal({mean:.6g}, {np.sqrt(variance):.6g})"

    @memory.kept
    def _plan(self) -> SymbolicQR:
        return SymbolicQR(*self._pattern, self.space.size)

    def _whitened(self, square: Term) -> Rows:
        numbers, symbols = self.space.separate(square.weight)
        distinct, back = np.unique(symbols, return_inverse=True)
        roots = a.power(a.apply("abs", self.space.values(distinct)), 0.5)
        pieces = []
        for some, form in self.space.pieces(square.base):
            form = form.times(np.sqrt(2 * np.abs(numbers[some])))
            pieces.append(_compressed(self.space.scaled(form, layout.gather(roots, back[some]))))
        return pieces[0] if len(pieces) == 1 else _compressed(stacked(pieces))

    def absorb(self, terms: Sequence[Term]) -> list[Expr]:
        """Return the sum of some of the squares, in about as many rows as there are unknowns."""
        form = _compressed(stacked([self._rows[term] for term in terms]))
        if not form.filled:
            return []
        return [a.mul(-0.5, a.power(self.space.expression(form, form.matrix.shape[:1]), 2))]

    def _factorise(self, point: PointDict) -> tuple[Factorisation, Array]:
        plan, [values] = self._plan, evaluate([self._values], point)
        memory.make_room(self._peak * values.shape[1] + plan.nbytes / memory.CELL, WHAT)
        return Factorisation(plan, values), values

    def log_mass(self, point: PointDict) -> Array:
        """Return the log of the integral over the variables, which is +inf if it is improper."""
        factor, values = self._factorise(point)
        lengths, pivots = np.sqrt(linear(1, self._by_unknown, values**2)), np.abs(factor.pivots)
        logs = (
            self.space.size / 2 * np.log(2 * np.pi) - np.log(pivots).sum(axis=0) - factor.misfit / 2
        )
        drowned = 1e-16 * lengths[-1] > 1e-3 * (1 + np.sqrt(factor.misfit))
        logs = np.where(drowned, np.nan, logs)
        return np.where((pivots <= SINGULAR * lengths[:-1]).any(axis=0), np.inf, logs)

    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> PointDict:
        """Return one draw for each point."""
        x = self._factorise(point)[0].solve(rng.standard_normal((self.space.size, count)))
        return self.space.point(x)

    def has_conditional(self, expr: Expr) -> bool:
        """Say whether an expression is affine in the variables."""
        return obstacle(expr, expr.variables & self.space.targets) is None

    def conditional(self, expr: Expr) -> Conditional | None:
        """Return a normal for each element, if the expression is affine in the variables."""
        if not self.has_conditional(expr):
            return None
        moments = self._moments(expr)

        def arguments(point: PointDict) -> Array:
            means, variances = moments(point)
            return np.stack([means, np.sqrt(variances)])

        return Conditional(NORMAL, arguments, independent=expr.size == 1)

    def covariance(self, expr: Expr) -> Callable[[PointDict], Array] | None:
        """Return a function for the covariances, if the expression is affine in the variables."""
        if not self.has_conditional(expr):
            return None
        mean_and_covariance = self._mean_and_covariance(expr)
        return lambda point: mean_and_covariance(point)[1]

    def quantile_map(self, scalars: Sequence[Expr]) -> QuantileMap | None:
        """Return mean + L·scores, where L is the Cholesky factor of the covariance."""
        vector = layout.concat(scalars)
        if not self.has_conditional(vector):
            return None
        mean_and_covariance = self._mean_and_covariance(vector)
        diagonal = np.eye(len(scalars))[..., None]

        def values(point: PointDict, scores: Array) -> Array:
            means, covariance = mean_and_covariance(point)
            jittered = covariance + diagonal * (JITTER * covariance + TINY)
            return means + (matrix_function(np.linalg.cholesky, 1, jittered) * scores).sum(axis=1)

        return QuantileMap(values, normal_scores=True)

    def _mean_and_covariance(self, expr: Expr) -> Callable[[PointDict], tuple[Array, Array]]:
        """Return a function for the joint moments of an affine expression's elements.

        It uses the polarisation identity: in standard units, the variance of the sum of two
        elements is 2 + 2 × their correlation.
        """
        first, second = np.triu_indices(expr.size, 1)
        units = Variable("units", (expr.size,), POSITIVE)  # given at each point, like an outer one
        standardised = a.div(layout.reshape(expr, (expr.size,)), units)
        moments = self._moments(expr)
        moments_of_sums = self._moments(
            a.add(layout.gather(standardised, first), layout.gather(standardised, second))
        )

        def at(point: PointDict) -> tuple[Array, Array]:
            means, variances = moments(point)
            sds = np.sqrt(variances)
            correlation = np.repeat(np.eye(expr.size)[..., None], sds.shape[-1], axis=-1)
            if expr.size > 1:
                _, of_sums = moments_of_sums(point | {units: np.where(sds > 0, sds, 1.0)})
                correlation[first, second] = correlation[second, first] = of_sums / 2 - 1
            return means, correlation * sds * sds[:, None]

        return at

    def _moments(self, expr: Expr) -> Callable[[PointDict], Array]:
        """Return a function for the means and variances of an affine expression's elements."""
        form = self.space.form(expr)
        each = max(1, -(-form.filled // max(expr.size, 1)))  # coefficients, in a typical element
        step = max(1, memory.cells_at_once() // each)
        groups = [
            _Combinations(self.space, Rows(form.matrix[start : start + step], form.keys))
            for start in range(0, max(expr.size, 1), step)
        ]

        def moments(point: PointDict) -> Array:
            def at(some: Array) -> Array:
                piece = {v: x[..., some] if x.shape[-1] > 1 else x for v, x in point.items()}
                factor = self._factorise(piece)[0]
                means = factor.solve(np.zeros((self.space.size, 1)))
                return np.hstack([group.moments(factor, means, piece) for group in groups])

            # The caller's batch allows for the elements, but not for their coefficients.
            return memory.in_pieces(at, each * min(step, expr.size), np.arange(batch_of(point)))

        return moments


class _Entries(NamedTuple):
    rows: Array
    unknowns: Array
    coefficients: Expr
    by_row: Any  # the matrix that adds up each row's entries

    @property
    def nbytes(self) -> int:
        return 8 * self.rows.nbytes  # the two indices, and three arrays behind each of the others


class _Combinations:
    """Linear combinations of the unknowns, few enough to be worked on together."""

    def __init__(self, space: AffineSpace, form: Rows) -> None:
        self._space, self._form, self._count = space, form, form.matrix.shape[0]

    @memory.kept
    def _entries(self) -> _Entries:
        memory.make_room(ENTRY_CELLS * self._form.filled, WHAT)
        rows, unknowns, coefficients = self._space.entries(self._form)
        return _Entries(rows, unknowns, coefficients, selection(rows, self._count).T)

    def moments(self, factor: Factorisation, means: Array, point: PointDict) -> Array:
        """Return their means and variances, given the means of the unknowns."""
        rows, unknowns, coefficients, by_row = self._entries
        [values] = evaluate([coefficients], point)
        variances = factor.variances(rows, unknowns, values, self._count)
        both = np.stack([linear(1, by_row, values * means[unknowns]), variances])
        return np.broadcast_to(both, (2, self._count, batch_of(point)))


def _walks(variables: Sequence[Variable], squares: Sequence[Term]) -> dict[Variable, int]:
    """Find the variables that are the steps of a long walk, and the axis that it runs along."""
    sums = [step for step in ancestry(square.base for square in squares) if step.op == "cumsum"]
    return {
        variable: step.data
        for step in sums
        for variable in step.variables.intersection(variables)
        if len(variable.shape) == len(step.shape)
        and variable.shape[step.data] > max(DENSE, step.shape[step.data] / 2)
    }


def _compressed(form: Rows) -> Rows:
    """Return few rows with the same sum of squares, so that no later step sees all the data."""
    height, width = form.matrix.shape
    if height < 2 * width or not width:
        return form
    if width <= 32 or form.filled > height * width / 4:
        factor = np.empty((0, width))
        memory.make_room((1 + QR_COPIES) * (width + min(height, ROWS_AT_ONCE)) * width, WHAT)
        for start in range(0, height, ROWS_AT_ONCE):
            rows = form.matrix[start : start + ROWS_AT_ONCE]
            factor = np.linalg.qr(np.vstack([factor, rows if form.dense else rows.toarray()]), "r")
        return Rows(factor, form.keys)
    rows, columns, values = form.cells()
    return Rows(Factorisation(SymbolicQR(rows, columns, width), values[:, None]).rows(), form.keys)
