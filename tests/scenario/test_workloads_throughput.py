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


def test_rates_take_the_place_of_the_default_requests(plan):
    small_models.mlp()

    def variants(keys):
        text = f'model = "mlp.onnx"\n[throughput]\nmax_latency_ms = 5\n{keys}'
        planned = plan(text, targets=["ort:cpu"], precisions=["fp32"])
        return [case.variant for case in planned.groups[-1].cases]

    assert variants('rate_per_s = [50, 50.0, 0.5, "MAX"]') == ["rate=50", "rate=0.5", "rate=max"]
    assert variants("rate_per_s = 50\nrequests = [1, 2]") == ["rate=50", "rate=50,requests=2"]


@pytest.mark.parametrize("rate", ["0", "-1", "nan", "true", '"50"', "1e9", '"max"'])
def test_a_wrong_rate_is_refused(plan, rate):
    small_models.mlp()
    message = "needs `max_latency_ms`" if "max" in rate else "a rate is a number from"
    with pytest.raises(BackbenchError, match=message):
        plan(f'model = "mlp.onnx"\n[throughput]\nrate_per_s = {rate}')
