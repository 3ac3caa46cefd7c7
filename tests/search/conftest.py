import pytest

from tests.search.incidents import Incident


@pytest.fixture
def incident(tmp_path):
    return Incident(tmp_path)
