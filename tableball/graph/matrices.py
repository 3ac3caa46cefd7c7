"""Read a random covariance or correlation matrix as an expression of simpler variables.

The solver knows nothing of positive definite matrices. It sees only the *ingredients*: variables
that have ordinary supports and ordinary priors, and that map one to one onto the matrix.

- An LKJ correlation matrix is built from the partial correlations of a C-vine. They are
  independent, and each is a symmetric Beta stretched over (-1, 1) (Lewandowski, Kurowicka and Joe
  2009, "Generating random correlation matrices based on vines and extended onion method").
- LKJCholeskyCov scales the rows of that matrix's Cholesky factor by standard deviations.
- A Wishart matrix is built from chi-squares and standard normals, by the Bartlett decomposition
  (Anderson 2003, "An Introduction to Multivariate Statistical Analysis", section 7.2).

PyMC's densities for all three have the textbook constants, so the ingredients' own priors need no
further factor.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.multivariate import LKJCorrRV, WishartRV, _LKJCholeskyCovRV
from pytensor.graph.basic import equal_computations

from tableball.errors import NoExactSolution
from tableball.expr import algebra as a
from tableball.expr import layout
from tableball.expr.kernels import Array
from tableball.expr.nodes import Expr, Shape, Variable, constant
from tableball.factors import Extract, Factor, Whole
from tableball.graph import matrix_ingredients, transforms
from tableball.graph.log_densities import without_strays
from tableball.graph.priors import read_prior
from tableball.graph.snapshot import Snapshot
from tableball.graph.translate import Translator
from tableball.graph.triangular import below_diagonal, diagonal_of, from_entries

type Entries = dict[tuple[int, int], Expr]
"""The lower triangle of a matrix, by row and column."""


@dataclass
class Decomposition:
    """A free matrix variable, and what has been read of it.

    Attributes
    ----------
    priors : list of Factor
        Those of its ingredients.
    expressions : dict
        The expression for its graph, and for any that PyMC derives from it and that are simpler
        in terms of the ingredients.
    """

    snapshot: Snapshot
    translate: Translator
    name: str
    priors: list[Factor] = field(default_factory=list)
    expressions: dict[Any, Expr] = field(default_factory=dict)

    @property
    def rv(self) -> Any:
        """The variable's graph."""
        return self.snapshot.free[self.name]

    def whole_numbers(self, graph: Any) -> Shape:
        """Return the value of a graph that gives a length or a shape, or () if there is none."""
        if (lengths := self.translate(graph)) is None:
            return ()
        if lengths.variables:
            raise NoExactSolution("its shape depends on a random variable")
        return tuple(int(length) for length in lengths.data.flat)

    def read_ingredient(
        self, what: str, dist: Any, transform: Any = None
    ) -> tuple[Expr, Factor | None]:
        """Read an unnamed distribution as if it were a free variable of the model."""
        name = f"{what} of {self.name}"
        with_ingredient = replace(
            self.snapshot,
            free=self.snapshot.free | {name: dist},
            transforms=self.snapshot.transforms | {dist: transform},
        )
        return read_prior(with_ingredient, self.translate, name)

    def keep(self, prior: Factor | None, extract: Extract) -> None:
        """Record the prior of an ingredient. One with no elements has none."""
        if prior is not None:
            self.priors.append(replace(prior, ingredient_of=Whole(self.name, extract)))


def is_random_matrix(rv: Any) -> bool:
    """Say whether a variable is of a family that `decomposed` reads."""
    return type(rv.owner.op) in _READERS


def decomposed(snapshot: Snapshot, translate: Translator, name: str) -> Decomposition:
    """Read a free LKJCholeskyCov, LKJCorr or Wishart."""
    matrix = Decomposition(snapshot, translate, name)
    chain = transforms.chain_of(snapshot.transforms[matrix.rv])
    if not (chain and transforms.is_default(matrix.rv, chain)):
        raise NoExactSolution("a random matrix is supported only with its default transform")
    _READERS[type(matrix.rv.owner.op)](matrix)
    return matrix


def _read_lkj_corr(matrix: Decomposition) -> None:
    """Read an LKJCorr, whose value in PyMC is the Cholesky factor of the correlation matrix."""
    _, size, order, eta = matrix.rv.owner.inputs
    [n] = matrix.whole_numbers(order)
    stack = matrix.whole_numbers(size)
    entries = _correlation_factor(matrix, stack, n, eta, matrix_ingredients.share_of_unit_factor)
    matrix.expressions[matrix.rv] = from_entries(*_listed(entries, stack, n))


def _read_lkj_cholesky_cov(matrix: Decomposition) -> None:
    """Read an LKJCholeskyCov, whose value is the lower triangle of the factor, row by row."""
    _, order, eta, sd_dist = matrix.rv.owner.inputs
    [n] = matrix.whole_numbers(order)
    if matrix.rv.ndim > 1:
        raise NoExactSolution("PyMC has no log density for a stack of LKJCholeskyCov")
    if not matrix.translate(eta).range.positive:
        raise NoExactSolution(
            "its eta may not be positive, and there PyMC's density has no finite integral"
        )
    sds = _standard_deviations(matrix, sd_dist, n)
    unit = _correlation_factor(matrix, (), n, eta, partial(matrix_ingredients.share_of_packed, n))
    scaled = {(i, j): a.mul(layout.take(sds, i), entry) for (i, j), entry in unit.items()}
    factor = from_entries(*_listed(scaled, (), n))
    matrix.expressions[matrix.rv] = layout.take(factor, np.tril_indices(n))
    _simplify_deterministics(matrix, n, _correlations(unit, n), sds)


def _standard_deviations(matrix: Decomposition, sd_dist: Any, n: int) -> Expr:
    """Read `sd_dist`. PyMC cuts off any mass below zero, and does not renormalise the rest."""
    read = partial(matrix.read_ingredient, "standard deviations", sd_dist)
    sds, prior = read()
    is_continuous = isinstance(sds, Variable) and not (sds.discrete or sds.simplex)
    if prior is None or prior.atoms or not is_continuous:
        raise NoExactSolution("its sd_dist must have a density for each standard deviation")
    if sds.range.low < 0:
        sds, prior = read(pm.distributions.transforms.log)
    matrix.keep(prior, partial(matrix_ingredients.row_lengths_of_packed, n))
    return sds


def _correlation_factor(
    matrix: Decomposition, stack: Shape, n: int, eta: Any, share_of: Callable[..., Array]
) -> Entries:
    """Return the Cholesky factor of an LKJ correlation matrix, or of each in a stack.

    Each row has unit length. From left to right, an entry is its partial correlation r times the
    length that the earlier entries have left. The ingredient is the share (1 + r) / 2, since the
    solver keeps all the digits of a share that is near 0 or 1.
    """
    entries = {}
    for row in range(n):
        log_length_left = constant(np.zeros(stack))
        for column in range(row):
            concentration = eta + (n - 2 - column) / 2
            kind = "partial correlation" if column else "correlation"
            share, prior = matrix.read_ingredient(
                f"rescaled {kind} [{row}, {column}]",
                pm.Beta.dist(concentration, concentration, size=stack),
            )
            matrix.keep(prior, partial(share_of, row, column))
            entries[row, column] = a.mul(a.sub(a.mul(2, share), 1), a.exp(log_length_left))
            log_one_minus_r_squared = a.plus(np.log(4), a.log(share), a.log_complement(share))
            log_length_left = a.add(log_length_left, a.mul(0.5, log_one_minus_r_squared))
        entries[row, row] = a.exp(log_length_left)
    return entries


def _correlations(factor: Entries, n: int) -> Expr:
    """Return L·Lᵀ for a factor whose rows have unit length, with a diagonal of exactly one."""
    entries = {(i, i): constant(1.0) for i in range(n)}
    for i, j in zip(*below_diagonal(n), strict=True):
        entries[i, j] = a.plus(*(a.mul(factor[i, k], factor[j, k]) for k in range(j + 1)))
    return from_entries(*_listed(entries, (), n), symmetric=True)


def _listed(entries: Entries, stack: Shape, n: int) -> tuple[Expr, Expr]:
    """Return the entries on the diagonal and those below it, each along a last axis."""

    def along_last_axis(parts: list[Expr]) -> Expr:
        if not parts:
            return constant(np.empty((*stack, 0)))
        return layout.move(layout.stack(parts), lambda array: np.moveaxis(array, 0, -1))

    below = [entries[place] for place in zip(*below_diagonal(n), strict=True)]
    return along_last_axis([entries[i, i] for i in range(n)]), along_last_axis(below)


def _simplify_deterministics(matrix: Decomposition, n: int, corr: Expr, sds: Expr) -> None:
    """Read the Deterministics that LKJCholeskyCov adds straight from the ingredients.

    By way of the covariance, each would seem to depend on every ingredient, and the correlation
    matrix's diagonal would be random by rounding.
    """
    _, corr_graph, sds_graph = pm.LKJCholeskyCov.helper_deterministics(n, matrix.rv)
    for suffix, expected, expr in (("corr", corr_graph, corr), ("stds", sds_graph, sds)):
        named = matrix.snapshot.deterministics.get(f"{matrix.name}_{suffix}")
        # The name alone proves nothing, since a user may have given it to something else.
        if named is not None and equal_computations(named.owner.inputs[:1], [expected]):
            matrix.expressions[named] = expr


def _read_wishart(matrix: Decomposition) -> None:
    """Read a Wishart as S·A·Aᵀ·Sᵀ, where S is the scale's factor and A is Bartlett's."""
    _, size, nu, scale_graph = matrix.rv.owner.inputs
    given = without_strays(matrix.translate(scale_graph))
    n = given.shape[-1]
    if matrix.translate(nu).shape not in ((), (1,)):
        raise NoExactSolution("PyMC's density is wrong unless its nu is a single number")
    stack = np.broadcast_shapes(
        matrix.whole_numbers(size), matrix.translate(nu).shape, given.shape[:-2]
    )
    rows, columns = below_diagonal(n)
    # PyMC's density reads only the lower triangle.
    scale = from_entries(diagonal_of(given), layout.take(given, np.s_[..., rows, columns]))

    degrees = pt.expand_dims(nu, -1) - np.arange(n)
    dist = pm.Gamma.dist(degrees / 2, 1 / 2, size=(*stack, n))
    chi_squares, prior = matrix.read_ingredient("Bartlett chi-squares", dist)
    matrix.keep(
        prior and _needing_valid_scale(prior, scale),
        partial(matrix_ingredients.chi_squares_of, scale),
    )
    dist = pm.Normal.dist(size=(*stack, len(rows)))
    normals, prior = matrix.read_ingredient("Bartlett normals", dist)
    matrix.keep(prior, partial(matrix_ingredients.normals_of, scale))

    factor = a.matmul(scale, from_entries(a.power(chi_squares, 0.5), normals))
    matrix.expressions[matrix.rv] = a.matmul(factor, a.transpose(factor))


def _needing_valid_scale(prior: Factor, scale: Expr) -> Factor:
    """Make a prior zero unless the scale's factor is defined, and has a positive diagonal."""
    tests = [a.apply("gt", diagonal_of(scale), 0)]
    if scale.may_be_nan:
        tests.append(a.apply("eq", scale, scale))
    valid = [layout.reduce("all", test) for test in tests if not a.equals(test, 1)]
    return replace(
        prior, log_density=a.require(prior.log_density, *valid), valid=(*prior.valid, *valid)
    )


_READERS: dict[type, Callable[[Decomposition], None]] = {
    LKJCorrRV: _read_lkj_corr,
    _LKJCholeskyCovRV: _read_lkj_cholesky_cov,
    WishartRV: _read_wishart,
}
