import matplotlib.pyplot as plt
import pytest


@pytest.fixture(autouse=True)
def close_figures():
    # Matplotlib picks its backend on first use, which would look like a changed setting.
    plt.get_backend()
    yield
    plt.close("all")
