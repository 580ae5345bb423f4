import pytest

from backbench.measure.helpers import open_workspace


@pytest.fixture
def workspace():
    with open_workspace() as opened:
        yield opened
