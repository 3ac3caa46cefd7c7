"""Make the table that a posterior converts to."""

from collections.abc import Mapping

import pandas as pd

from tableball.expr.kernels import Array
from tableball.forms.public import Table
from tableball.montecarlo.estimate import Accuracy


def from_cells(logs: Array, axes: Mapping[str, pd.Index], accuracy: Accuracy) -> Table:
    """Return the table with these log weights."""
    return Table.from_cells(logs, axes, accuracy)
