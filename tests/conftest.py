"""Fixtures for the tests of several packages."""

import pytest

from tableball.planning.part_plan import PartPlan


@pytest.fixture
def no_plates(monkeypatch):
    """Make a hierarchy take the route that it would if its groups were linked."""
    monkeypatch.setattr(PartPlan, "with_plate", lambda _: None)
