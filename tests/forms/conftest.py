import numpy as np
import pytest
from scipy import stats

from tableball.forms import Parametric, Table


@pytest.fixture(scope="session")
def pets():
    return Parametric.mixture(
        Table(animal={"cat": 1, "dog": 1}),
        {
            "cat": Parametric(x=stats.norm(-0.8, 0.55), y=stats.norm(-0.6, 0.55)),
            "dog": Parametric(x=stats.norm(0.9, 0.75), y=stats.norm(0.7, 0.75)),
        },
    )


@pytest.fixture(scope="session")
def album():
    return Table(np.array([[72, 18], [44, 66]]), animal=["cat", "dog"], place=["in", "out"])
