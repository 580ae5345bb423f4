import shlex
from pathlib import Path

import pytest

import small_models
from backbench.errors import BackbenchError
from inspected import COMMAND, RANGES


def test_a_scenario_takes_its_profile_from_a_file_and_prints_it(cli, plan):
    small_models.mlp(rows="n")
    Path("ranges.pbtxt").write_text(RANGES), Path("build.sh").write_text(COMMAND)
    with pytest.raises(BackbenchError, match=r"no tensor is 'x'.*feed.*range_of"):
        plan('model = "mlp.onnx"\nshape_ranges = "ranges.pbtxt"')
    for keys in '"build.sh"', '"ranges.pbtxt"\ninputs.x.range_of = "feed"':
        planned = plan(f'model = "mlp.onnx"\nshape_ranges = {keys}')
        assert [group.point.label for group in planned.groups] == ["n=2", "n=4", "n=16"]
        assert planned.profile.opt == {"n": 4}
    flags = [
        shlex.split(cli("inspect", "case.toml", "--flags", tool).stdout)
        for tool in ("trtexec", "benchmark_app")
    ]
    assert flags[0] == ["--minShapes=x:1x2x64", "--optShapes=x:1x4x64", "--maxShapes=x:1x16x64"]
    assert flags[1] == ["-shape", "x[1,2..16,64]", "-data_shape", "x[1,4,64]"]
