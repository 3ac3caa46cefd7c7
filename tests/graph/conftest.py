import pytensor
import pytest


@pytest.fixture(autouse=True)
def no_compiler():
    """Keep PyTensor from compiling C or Numba, which takes seconds for each new operation."""
    with pytensor.config.change_flags(cxx="", mode="FAST_COMPILE"):
        yield
