"""Runs with chosen figures, one for each situation that the report's first picture must show."""

from backbench_runners.arrivals import Arrivals, HighestRate
from made_up_runs import MISSES, case, scored

ORT = "onnxruntime:cpu"


def timed(precision, ms, target="openvino:cpu", **fields):
    return case(precision, [ms * 0.98, ms, ms * 1.02], target, **fields)


def estimated(precision, ms, **fields):
    return case(precision, [ms], "npu:emulated", timing="estimated", device_mem_mib=9, **fields)


def cosines():
    return [
        timed("fp32", 30, ORT, cosine=1.0),
        timed("fp32", 26, cosine=1.0),
        timed("bf16", 14),
        timed("int8", 10, **MISSES),
        estimated("int16", 0.2),
        estimated("int8", 0.2, **MISSES),
    ]


def task():
    exact = scored("accuracy", 0.91, 0.91, 0, -0.007, 0.007) | {"max_abs_err": 0}
    return [
        timed("fp32", 20, **exact),
        timed("fp32", 21, ORT, **exact),
        timed("int8-dynamic", 12, **scored("accuracy", 0.904, 0.91, 0.006, -0.004, 0.018)),
        timed("int8", 8, **scored("accuracy", 0.5, 0.91, 0.41, 0.35, 0.47)),
        timed("int8", 9, ORT, **scored("accuracy", 0.895, 0.91, 0.015, 0.004, 0.03)),
    ]


def mixed_gates():
    noisy = {"status": "inaccurate", "min_sqnr_db": 40, "reason": "SQNR is below the gate"}
    return [
        timed("fp32", 100, cosine=None, reason="no reference"),
        timed("fp16", 30, **noisy),
        timed("int8", 40, cosine=0.9985, min_cosine=0.998, inputs="synthetic"),
        timed("bf16", 8, cosine=None, status="inaccurate", reason="NaN in its outputs"),
        timed("fp32", 900, "onnxruntime:webgpu", device_kind="software"),
        estimated("int16", 3),
    ]


def sqnr():
    gate = {"min_cosine": None, "min_sqnr_db": 30}
    low = {"status": "inaccurate", "reason": "SQNR is below the gate", "sqnr_db": 12}
    return [case("fp32", [9], sqnr_db=200, **gate), case("int8", [4], **gate | low)]


def none_passes():
    return [timed("int8", 4, **MISSES), estimated("int16", 1)]


def only_estimates():
    return [estimated("int16", 2), estimated("int8", 1, **MISSES)]


def long_names():
    name = "model_" + "quantized_" * 4
    return [timed("int8", 5 + n / 20, variant=f"{name}{n}_$x$.onnx") for n in range(4)]


def throughput():
    cases = []
    for precision, gain, fields in ("fp32", 1, {}), ("bf16", 1.7, {}), ("int8", 2.5, MISSES):
        for requests in 1, 2, 4, 8, 16, 32:
            rate = 100 * gain * requests**0.3
            figures = {"throughput_lo_per_s": rate * 0.97, "throughput_hi_per_s": rate * 1.03}
            figures |= {"throughput_per_s": rate, "requests": requests, "latency_budget_ms": 60}
            ms, variant = 1000 * requests / rate, f"requests={requests}"
            cases.append(timed(precision, ms, variant=variant, **figures | fields))
    return cases


def arrivals():
    served = {"service_ms": 4, "latency_budget_ms": 50, "requests": 1, "rate_per_s": 200}
    served |= {"workload": Arrivals.name, "variant": "rate=200"}
    return [
        timed("bf16", 5, p99_ms=30, **served),
        timed("fp16", 5, p99_ms=70, **served),
        case("fp32", reason_code="overloaded", cosine=1.0, **served),
    ]


def highest_rate():
    found = [one for one in arrivals() if one.row.latency_ms]
    return [
        one.replace(workload=HighestRate.name, row=one.row.replace(max_rate_per_s=rate))
        for one, rate in zip(found, (180, 240), strict=True)
    ]


SITUATIONS = {
    cosines: "openvino:cpu bf16",
    task: "openvino:cpu int8-dynamic",
    mixed_gates: "openvino:cpu int8",
    sqnr: "openvino:cpu fp32",
    none_passes: None,
    only_estimates: "npu:emulated int16",
    long_names: f"openvino:cpu [model_{'quantized_' * 4}0_$x$.onnx] int8",
    throughput: "openvino:cpu bf16 [requests=16]",
    arrivals: "openvino:cpu bf16",
    highest_rate: "openvino:cpu fp16",
}
"""Each with the case to use."""
