import pytest

import kept_servers
from backbench.measure.helpers import open_workspace


@pytest.fixture
def workspace():
    with kept_servers.reused(), open_workspace() as opened:
        yield opened
