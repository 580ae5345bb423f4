"""The cases of a scenario's `[throughput]` table."""

import pytest

import small_models
from backbench import BackbenchError

SCENARIO = """model = "mlp.onnx"
[throughput]
batch_dim = "n"
batch = [2, 8]
requests = [1, 3]
threads = 2
streams = 2
max_latency_ms = 5000
"""


def test_a_sweep_has_a_case_for_each_setting_that_a_backend_has(plan):
    small_models.mlp(rows="n")
    planned = plan(SCENARIO, targets=["ort:cpu,ov:cpu,npu:emulated"], precisions=["fp32"])
    assert [group.point.label for group in planned.groups] == ["n=2", "n=8"] * 2
    assert [(case.target[:4], case.variant) for case in planned.groups[-1].cases] == [
        ("onnx", "requests=1,threads=2"),
        ("onnx", "requests=3,threads=2"),
        ("open", "requests=1,threads=2,streams=2"),
        ("open", "requests=3,threads=2,streams=2"),
    ]
    with pytest.raises(BackbenchError, match=r"batch_dim` must name a dynamic dimension.*: n"):
        plan(SCENARIO.replace('batch_dim = "n"', ""))
