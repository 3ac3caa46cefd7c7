"""The sparse QR against dense NumPy, on random matrices of each common pattern."""

import numpy as np
import pytest
from scipy import linalg, sparse

from tableball import limits
from tableball.blocks.gaussian.compression import compressed
from tableball.blocks.gaussian.sparse_qr.numeric import NumericQR
from tableball.blocks.gaussian.sparse_qr.ordering import choose_pivots
from tableball.blocks.gaussian.sparse_qr.symbolic import analyse
from tableball.blocks.gaussian.sparse_qr.variances import Coefficients, variances
from tableball.expr.rows import Rows


def indicators(size, rng, rows=150):
    return np.eye(size)[rng.integers(size, size=rows)]


def chain(size):
    return np.eye(size - 1, size) + np.eye(size - 1, size, 1)


def seasonal(months):
    """A level and a season, seen in their sum with two regressors."""
    window = np.tri(months) - np.tri(months, k=-12)
    states = linalg.block_diag(chain(months), window, np.eye(2))
    return np.r_[states, np.c_[np.eye(months), np.eye(months), np.ones((months, 2))]]


PATTERNS = {
    "one unknown": lambda rng: np.ones((3, 1)),
    "unrelated": lambda rng: np.eye(40),
    "chain": lambda rng: chain(90),
    "groups": lambda rng: np.c_[indicators(40, rng), np.ones((150, 2))],
    "crossed": lambda rng: np.c_[indicators(60, rng), indicators(12, rng)],
    "grid": lambda rng: np.r_[np.kron(chain(9), np.eye(9)), np.kron(np.eye(9), chain(9))],
    "scattered": lambda rng: rng.random((90, 70)) < 0.03,
    "dense": lambda rng: np.ones((30, 24)),
    "seasonal": lambda rng: seasonal(120),
}


def problem(name, batch):
    """Return the factorisation, and the same matrices dense, with the batch first."""
    rng = np.random.default_rng(0)
    pattern = PATTERNS[name](rng)
    size = pattern.shape[1]
    pattern = np.r_[pattern, np.eye(size)]  # a prior, so that it has full rank
    pattern = np.c_[pattern, rng.random(len(pattern)) < 0.7]  # most rows have a constant
    rows, columns = np.nonzero(rng.permutation(pattern))
    values = rng.uniform(0.5, 2, (len(rows), batch)) * rng.choice([-1, 1], (len(rows), batch))
    dense = np.zeros((batch, *pattern.shape))
    dense[:, rows, columns] = values.T
    return NumericQR(analyse(rows, columns, size), values), dense[..., :-1], dense[..., -1:]


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("batch", [1, 3, 150])  # the largest is reflected by NumPy, not by LAPACK
@pytest.mark.parametrize("name", PATTERNS)
def test_determinant_solution_and_residuals(name, batch):
    qr, design, constants = problem(name, batch)
    precision = design.mT @ design
    best = np.linalg.solve(precision, -design.mT @ constants)
    close(2 * np.log(np.abs(qr.diagonal)).sum(axis=0), np.linalg.slogdet(precision)[1])
    close(qr.solve(np.zeros((qr.size, 1)))[:-1], best[..., 0].T)
    close((qr.residuals**2).sum(axis=0), ((design @ best + constants) ** 2).sum(axis=(1, 2)))


@pytest.mark.parametrize("name", PATTERNS)
def test_the_factor_and_the_draws_have_the_right_covariance(name):
    qr, [design], _ = problem(name, 1)
    factor = qr.matrix().toarray()
    close(factor.T @ factor, design.T @ design)
    deviations = (qr.solve(np.eye(qr.size)) - qr.solve(np.zeros((qr.size, 1))))[:-1]
    close(deviations @ deviations.T, np.linalg.inv(design.T @ design))


@pytest.mark.parametrize(("batch", "own_batch"), [(1, 1), (4, 1), (1, 4), (4, 4)])
@pytest.mark.parametrize("name", PATTERNS)
def test_variances_of_combinations(name, batch, own_batch, monkeypatch):
    qr, design, _ = problem(name, batch)
    rng, count = np.random.default_rng(1), 11
    used = rng.random((count, qr.size + 1)) < np.linspace(0, 1, count)[:, None] ** 3
    weights = used * rng.normal(size=(own_batch, *used.shape))
    coefficients = Coefficients(*np.nonzero(used), weights[:, used].T)
    on_unknowns = weights[..., :-1]
    expected = (on_unknowns @ np.linalg.inv(design.mT @ design) * on_unknowns).sum(axis=-1).T
    close(variances(qr, coefficients, count), expected)
    monkeypatch.setattr(limits, "MEMORY_BYTES", 80_000)  # so that they are taken in halves
    close(variances(qr, coefficients, count), expected)


@pytest.mark.parametrize("batch", [1, 150])
def test_an_unknown_that_the_rows_leave_free_has_a_zero_on_the_diagonal(batch):
    rows, columns = np.nonzero(np.r_[np.eye(40), np.eye(40)][:, :-1])  # the last has no entry
    values = np.ones((len(rows), batch))
    values[columns == 7] = 0.0
    qr = NumericQR(analyse(rows, columns, 40), values)
    expected = np.where(np.isin(np.arange(40), [7, 39]), 0, np.sqrt(2))
    close(np.abs(qr.diagonal[:, -1]), expected)


@pytest.mark.parametrize("name", ["chain", "groups", "crossed", "grid", "scattered"])
def test_no_two_pivots_of_a_round_share_a_row(name):
    rng = np.random.default_rng(2)
    pattern = PATTERNS[name](rng) != 0
    size = pattern.shape[1]
    pivots = choose_pivots(
        *np.nonzero(pattern), np.ones(size, bool), rng.random(size), np.zeros(size)
    )
    assert len(pivots) > 1
    assert pattern[:, pivots.ravel()].sum(axis=1).max() == 1


def test_groups_take_one_round_and_a_chain_takes_few():
    groups = PATTERNS["groups"](np.random.default_rng(0))
    assert len(analyse(*np.nonzero(groups), groups.shape[1]).rounds) == 2  # and the shared ones
    links = np.arange(10_000)
    long_chain = analyse(np.r_[links, links], np.r_[links, links + 1], len(links) + 1)
    assert len(long_chain.rounds) < 2 * np.log2(len(links))
    assert long_chain.store_size < 10 * len(links)


def test_a_wide_band_is_swept_with_a_front_no_wider_than_a_kalman_filters_state():
    pattern = seasonal(120)
    for [fronts] in analyse(*np.nonzero(pattern), pattern.shape[1]).rounds:
        carried = fronts.unknowns.shape[1] - fronts.pivots
        assert fronts.pivots > 1
        assert carried <= 12 + 1 + 2 + 1  # a year, the level, the regressors and the constant


@pytest.mark.parametrize(("height", "width", "fill"), [(4500, 5, 1), (900, 60, 0.03), (200, 40, 1)])
def test_compressed_rows_have_the_same_sum_of_squares(height, width, fill):
    rng = np.random.default_rng(3)
    matrix = rng.normal(size=(height, width)) * (rng.random((height, width)) < fill)
    few = compressed(Rows(matrix if fill == 1 else sparse.csr_array(matrix), np.arange(width)))
    assert few.matrix.shape == (width, width)
    close(few.matrix.T @ few.matrix @ np.eye(width), matrix.T @ matrix)


@pytest.mark.parametrize("share", [1.0, 0.55])  # of the pairs of levels that have a row
def test_the_larger_of_two_crossed_factors_goes_in_one_round(share):
    first, second = np.nonzero(np.random.default_rng(0).random((60, 40)) < share)
    rows = np.tile(np.arange(len(first)), 2)
    [*_, [last]] = analyse(rows, np.r_[first, 60 + second], 100).rounds
    assert last.pivots == 40
