import pytest

from tableball.text import percent


@pytest.mark.parametrize(
    ("probability", "shown"),
    [
        (-1e-17, "0%"),
        (1e-9, "<0.01%"),
        (1 / 4000, "0.025%"),
        (1 / 13, "7.7%"),
        (0.3, "30%"),
        (0.2394, "23.9%"),
        (0.9996, "99.96%"),
        (1 - 1e-9, ">99.99%"),
        (1 - 1e-16, "100%"),
    ],
)
def test_a_percentage_is_never_rounded_to_certainty(probability, shown):
    assert percent(probability) == shown
