"""Long sums keep their digits."""

from math import fsum

import numpy as np
import pytest

from tableball.expr.kernels import sum_rows


@pytest.mark.parametrize("rows", [0, 5, 128, 300, 300_001])
def test_a_sum_of_rows_is_right_to_a_few_roundings(rows):
    """The values repeat, as the log masses of counts do, so that their roundings do not cancel."""
    x = np.random.default_rng(0).choice([-2.1, -1.7, -3.3], size=(rows, 3))
    np.testing.assert_allclose(sum_rows(x), [fsum(column) for column in x.T], rtol=3e-15)
