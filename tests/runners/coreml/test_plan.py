from types import SimpleNamespace

import pytest

pytest.importorskip("coremltools")

from backbench_runners.coreml import plan


def test_the_operations_in_a_loop_run_an_unknown_number_of_times():
    def operation(name, *inner):
        blocks = [SimpleNamespace(operations=inner)] if inner else []
        return SimpleNamespace(operator_name=f"ios17.{name}", outputs=[], blocks=blocks)

    cpu = object.__new__(next(kind for kind, name in plan.DEVICES.items() if name == "cpu"))
    planned = SimpleNamespace(
        get_compute_device_usage_for_mlprogram_operation=lambda _: SimpleNamespace(
            preferred_compute_device=cpu
        ),
        get_estimated_cost_for_mlprogram_operation=lambda _: SimpleNamespace(weight=0.3),
    )
    block = SimpleNamespace(
        operations=[operation("conv"), operation("while_loop", operation("matmul"))]
    )
    runs = {op.op_type: runs for op, _, runs in plan._walk_block(planned, block)}
    assert runs == {"conv": 1, "while_loop": 1, "matmul": None}
