"""Kernels that do more than NumPy's own: long sums, and factors that may not exist."""

from math import fsum

import numpy as np
import pytest

from tableball.expr.kernels import cholesky, sum_rows


@pytest.mark.parametrize("rows", [0, 5, 128, 300, 300_001])
def test_a_sum_of_rows_is_right_to_a_few_roundings(rows):
    """The values repeat, as the log masses of counts do, so that their roundings do not cancel."""
    x = np.random.default_rng(0).choice([-2.1, -1.7, -3.3], size=(rows, 3))
    np.testing.assert_allclose(sum_rows(x), [fsum(column) for column in x.T], rtol=3e-15)


def test_a_matrix_with_no_cholesky_factor_spoils_only_its_own():
    roots = np.tril(np.random.default_rng(0).uniform(0.5, 1, (2, 3, 4, 4)))
    matrices = roots @ roots.mT
    matrices[1, 1, 3, 3] = -1.0
    roots[1, 1] = np.nan
    np.testing.assert_allclose(cholesky(matrices), roots, atol=1e-12)
