import pytest

import hpcprof
from tests.support.shaped import shaped_run


@pytest.fixture
def simulate(tmp_path_factory):
    """Build a run of these ranks, as tests/support/shaped.py describes them, and load it."""

    def simulate(*ranks, thresholds=None, **settings):
        directory = tmp_path_factory.mktemp("simulated") / "run"
        return hpcprof.load(shaped_run(directory, ranks, **settings), thresholds)

    return simulate
