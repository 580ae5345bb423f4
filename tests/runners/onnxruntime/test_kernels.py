"""Devices and precisions, as ONNX Runtime's profile gives them."""

import pytest

from backbench_runners.onnxruntime.kernels import kernels, operations, steps
from backbench_runners.protocol import UnsupportedError


def test_a_cuda_profile_shows_tf32_and_what_left_the_gpu():
    def event(op, provider):
        tensor = [{"float": [4, 4]}]
        details = {"op_name": op, "provider": f"{provider}ExecutionProvider"}
        details |= {"input_type_shape": tensor * 2, "output_type_shape": tensor}
        return {"cat": "Node", "name": f"/{op}_kernel_time", "args": details}

    events = [event("MatMul", "CUDA"), event("Mod", "CPU"), event("Mod", "CPU")]
    assert [(op.name, op.device) for op in operations(events)] == [
        ("/MatMul", "cuda"),
        ("/Mod", "cpu"),
    ]
    assert [kernels(events, tf32)[0].precision for tf32 in (False, True)] == ["fp32", "tf32"]


def test_a_loops_body_and_the_profilers_own_time_are_not_counted():
    def event(name, op, start, length):
        details = {"op_name": op, "provider": "CPUExecutionProvider"}
        return {
            "cat": "Node",
            "name": f"{name}_kernel_time",
            "ts": start,
            "dur": length,
            "args": details,
        }

    events = []
    for call, slowness in enumerate((9, 9, 1, 1, 5)):
        start = 10_000 * call
        events += [event("body", "MatMul", start, 80), event("loop", "Loop", start, 105 * slowness)]
        events.append(event("view", "Reshape", start + 5000, 5))
    assert {step.name: step.time_ms for step in steps(events, False)} == {"loop": 0.1, "view": 0}


def launch(name, op, start, length, provider="CUDA"):
    details = {"op_name": op, "provider": f"{provider}ExecutionProvider"}
    return {
        "cat": "Node",
        "name": f"{name}_kernel_time",
        "ts": start,
        "dur": length,
        "args": details,
    }


def on_device(node, length):
    details = {"parent_name": f"{node}_kernel_time"} if node else {}
    return {"cat": "Kernel", "name": "ampere_sgemm", "ts": 10**6, "dur": length, "args": details}


def test_an_operators_time_on_cuda_is_that_of_its_kernels():
    events = [
        on_device(None, 70),  # the upload, which no node launched
        *(launch("product", "MatMul", 0, 8), on_device("product", 900), on_device("product", 100)),
        launch("view", "Reshape", 10, 5),
        launch("host", "Det", 20, 30, "CPU"),
        *(launch("body", "MatMul", 61, 8), on_device("body", 200)),
        *(launch("body", "MatMul", 71, 8), on_device("body", 300)),
        launch("loop", "Loop", 60, 25),
    ]
    times_ms = {step.name: step.time_ms for step in steps(events, False)}
    assert times_ms == {"product": 1, "view": 0, "host": 0.03, "loop": 0.5}


def test_launch_times_alone_are_refused():
    with pytest.raises(UnsupportedError, match=r"only the launch .* on cuda; .* CUPTI"):
        steps([launch("host", "Det", 0, 30, "CPU"), launch("product", "MatMul", 40, 8)], False)
