"""Devices and precisions, as ONNX Runtime's profile gives them."""

from backbench_runners.onnxruntime.kernels import kernels, operations, steps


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
