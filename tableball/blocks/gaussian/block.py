"""Eliminate, as one block, the variables whose log density given the rest is a sum of squares.

Their terms are written as -|A·x + c|² / 2, where A and c may depend on the outer variables. That is
a linear least-squares problem, and its QR factorisation gives the integral, the means, the
variances and draws (Rue and Held 2005, "Gaussian Markov Random Fields", chapter 2).
"""

from collections.abc import Callable, Sequence, Set
from functools import cached_property, partial
from typing import Self

import numpy as np

from tableball.blocks import obstacles
from tableball.blocks.contract import Block, ClosedForm, Conditional, QuantileMap, Split, States
from tableball.blocks.folds import Folds, LogRatios
from tableball.blocks.gaussian.combinations import JointMoments, LinearCombinations
from tableball.blocks.gaussian.compression import compressed
from tableball.blocks.gaussian.downdates import downdates
from tableball.blocks.gaussian.eigenbasis import Eigenbasis, diagonalised
from tableball.blocks.gaussian.least_squares import LeastSquares, Partition
from tableball.blocks.gaussian.normal import NORMAL
from tableball.blocks.gaussian.recurrences import adopt_recurrences
from tableball.blocks.gaussian.running_triangles import switched_rows
from tableball.blocks.gaussian.walks import find_walks
from tableball.blocks.gaussian.whitening import no_rows, whitened, whitened_by_set
from tableball.blocks.independent_sets import independent_sets
from tableball.errors import Refusal
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.affine import AffineSpace, obstacle
from tableball.expr.kernels import Array, batch_first, cholesky
from tableball.expr.nodes import Expr, PointDict, Variable
from tableball.expr.rows import Rows, stacked
from tableball.expr.terms import Term, expand
from tableball.factors import Factor

# Added to each variance, as a share of it, so that Cholesky's method bears a perfect correlation.
JITTER = 1e-13
JITTER_FLOOR = np.finfo(float).tiny  # added too, so that it bears a variance of zero


class Gaussian(ClosedForm):
    """Jointly normal variables.

    Parameters
    ----------
    variables : sequence of Variable
    squares : sequence of Term
        Negative weights on the squares of expressions that are affine in the variables.
    as_written : bool
        Whether to keep the steps of a walk, and the shocks of a recurrence, as the unknowns. That
        is slow, but bears tiny steps.
    """

    method = "linear-Gaussian"
    has_bounded_terms = True

    def __init__(
        self, variables: Sequence[Variable], squares: Sequence[Term], as_written: bool = False
    ) -> None:
        self.variables, self._squares = list(variables), squares
        walks = {} if as_written else find_walks(variables, squares)
        self._space = space = AffineSpace(variables, walks)
        if not as_written:
            adopt_recurrences(space, squares)
        self._rows: dict[Term, Rows] = {}
        rows = [switched_rows(each, squares, space) or self._whitened(each) for each in squares]
        form = stacked(rows or [no_rows(space)])
        self._basis: Eigenbasis | None = None
        if not as_written and (diagonal := diagonalised(form, space)) is not None:
            self._basis, form = diagonal
        self._problem = LeastSquares(space, form)
        self._log_jacobian = self._basis.log_jacobian if self._basis else 0.0
        self._combinations = partial(
            LinearCombinations, space=space, factorise=self._problem.factorise, basis=self._basis
        )
        self.width, self.cost = self._problem.width, self._problem.cost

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
        log_mass = self._problem.log_masses(point)[0] + self._log_jacobian
        if self._basis and self._basis.may_be_lost:
            return np.where(self._basis.is_lost(point), np.nan, log_mass)
        return log_mass

    def rounding_error(self, point: PointDict) -> float:
        """Return the rounding of the residuals, which is large if data lie many sds from zero."""
        return self._problem.residual_rounding(point)

    def log_mass_shares(self, point: PointDict) -> Array:
        """Return the log mass of each independent set in its first element's row."""
        first_elements, problem = self._by_set
        log_masses = problem.log_masses(point)
        shares = np.zeros((self._space.size, log_masses.shape[1]))
        shares[first_elements] = log_masses
        return shares

    def draw(self, point: PointDict, count: int, rng: np.random.Generator) -> PointDict:
        """Return one draw for each point."""
        return self.from_scores(point, rng.standard_normal((self._space.size, count)))[0]

    def from_scores(self, point: PointDict, scores: Array) -> tuple[PointDict, Array]:
        """Return the values that standard normal scores stand for, and the log Jacobian."""
        qr = self._problem.factorise(point)
        unknowns, log_jacobian = qr.solve(scores), -np.log(np.abs(qr.diagonal)).sum(axis=0)
        if (basis := self._basis) is not None:
            unknowns[basis.unknowns] = basis.to_plain @ unknowns[basis.unknowns]
        return self._space.point(unknowns), log_jacobian + self._log_jacobian

    def describe(self, variable: Variable, given: str) -> str:
        """Name the normal family, with its parameters for a scalar that is given nothing."""
        if given or variable.size > 1:
            return f"Normal{given}"
        mean, variance = self._combinations(variable).moments({}).ravel()
        return f"Normal({mean:.6g}, {np.sqrt(variance):.6g})"

    def has_conditional(self, expr: Expr) -> bool:
        """Say whether an expression is affine in the variables."""
        return obstacle(expr, expr.variables & self._space.targets) is None

    def conditional(self, expr: Expr) -> Conditional | None:
        """Return a normal for each element, if the expression is affine in the variables."""
        if not self.has_conditional(expr):
            return None
        combinations = self._combinations(expr)

        def arguments(point: PointDict) -> Array:
            means, variances = combinations.moments(point)
            return np.stack([means, np.sqrt(variances)])

        return Conditional(NORMAL, arguments, independent=expr.size == 1)

    def covariance(self, expr: Expr) -> Callable[[PointDict], Array] | None:
        """Return a function for the covariances, if the expression is affine in the variables."""
        if not self.has_conditional(expr):
            return None
        mean_and_covariance = JointMoments(expr, self._combinations)
        return lambda point: mean_and_covariance(point)[1]

    def quantile_map(self, scalars: Sequence[Expr]) -> QuantileMap | None:
        """Return mean + L·scores, where L is the Cholesky factor of the covariance."""
        vector = layout.concat(scalars)
        if not self.has_conditional(vector):
            return None
        mean_and_covariance = JointMoments(vector, self._combinations)
        identity = np.eye(len(scalars))[..., None]

        def values(point: PointDict, scores: Array) -> Array:
            means, covariance = mean_and_covariance(point)
            jittered = covariance + identity * (JITTER * covariance + JITTER_FLOOR)
            lower = batch_first(cholesky, 1, jittered)
            return means + (lower * scores).sum(axis=1)

        return QuantileMap(values, normal_scores=True)

    def log_ratios(self, folds: Folds) -> LogRatios | None:
        """Return the changes in mass, from the moments of the folds' residuals."""
        return downdates(folds, self._space.targets, self._combinations)

    def absorb(self, terms: Sequence[Term]) -> list[Expr]:
        """Return the sum of some of the squares, in about as many rows as there are unknowns."""
        # Never the switched rows, whose tables would hide each jump from the safeguards.
        form = compressed(stacked([self._whitened(term) for term in terms]))
        if not form.filled:
            return []
        residuals = self._space.expression(form, form.matrix.shape[:1])
        return [a.mul(-0.5, a.power(residuals, 2))]

    def safer(self) -> Block:
        """Return the block with no change of variables, if one of those may lose digits."""
        may_be_lost = self._basis and self._basis.may_be_lost
        if self._space.walks or self._space.recurrences or may_be_lost:
            return Gaussian(self.variables, self._squares, as_written=True)
        return self

    def _whitened(self, square: Term) -> Rows:
        if square not in self._rows:
            self._rows[square] = whitened(square, self._space)
        return self._rows[square]

    @cached_property
    def _by_set(self) -> tuple[Array, LeastSquares]:
        """The first element of each independent set, and the rows with those sets kept apart."""
        sets = independent_sets(self.variables, [square.base for square in self._squares])
        first_elements, of_unknowns = np.unique(sets.of_elements, return_inverse=True)
        walks = {}
        for variable, axis in self._space.walks.items():
            own = of_unknowns[self._space.starts[variable] + layout.positions(variable.shape)]
            if not np.diff(own, axis=axis).any():  # or else its totals would join several sets
                walks[variable] = axis
        space = AffineSpace(self.variables, walks)
        of_terms = [of_unknowns[of_rows] for of_rows in sets.of_rows]
        form, of_rows = whitened_by_set(self._squares, of_terms, space)
        return first_elements, LeastSquares(space, form, Partition(of_unknowns, of_rows))
