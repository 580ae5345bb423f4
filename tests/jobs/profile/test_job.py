"""Reading stored profiles."""

import json
from pathlib import Path

import pytest

from backbench.exchange.importing import Labels
from backbench.jobs.profile.job import read_stored

SAMPLES = Path(__file__).parents[4] / "shared" / "samples" / "results"


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public samples are not here")
def test_real_trtexec_profiles_keep_their_shares():
    for path in SAMPLES.glob("*profile.json"):
        (case,) = read_stored(path, Labels())
        shares = [layer["percentage"] / 100 for layer in json.loads(path.read_bytes())[1:]]
        assert [op.share for op in case.ops] == pytest.approx(shares, abs=1e-5)
