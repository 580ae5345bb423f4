import csv
from pathlib import Path
from types import SimpleNamespace

import pytest

pytest.importorskip("coremltools")

from backbench.measure.shares import shares
from backbench_runners.coreml import plan

REAL_PLAN = Path(__file__).parents[4] / "shared/faults/placement/coreml_backend_per_op.csv"
BACKENDS = {"ane": "ane", "mps_graph": "gpu", "bnns": "cpu", "classic_cpu": "cpu"}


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


def read_back(monkeypatch, choices, asked):
    """Read a plan of operations, each an operator, the backend that Core ML chose and its cost."""
    kinds = {name: kind for kind, name in plan.DEVICES.items()}
    operations = [
        SimpleNamespace(
            operator_name=operator,
            outputs=[SimpleNamespace(name=f"op{number}")],
            blocks=[],
            usage=SimpleNamespace(preferred_compute_device=object.__new__(kinds[BACKENDS[chosen]])),
            cost=SimpleNamespace(weight=cost),
        )
        for number, (operator, chosen, cost) in enumerate(choices)
    ]
    main = SimpleNamespace(block=SimpleNamespace(operations=operations))
    program = SimpleNamespace(functions={"main": main})
    loaded = SimpleNamespace(
        model_structure=SimpleNamespace(program=program, neuralnetwork=None, pipeline=None),
        get_compute_device_usage_for_mlprogram_operation=lambda op: op.usage,
        get_estimated_cost_for_mlprogram_operation=lambda op: op.cost,
    )
    monkeypatch.setattr(plan.MLComputePlan, "load_from_path", lambda *_: loaded)
    convs = {op.outputs[0].name: "fp16" for op in operations if op.operator_name.endswith(".conv")}
    model = SimpleNamespace(function="main", precisions=convs, deciding=convs)
    placement = plan.read(Path("m.mlmodelc"), asked, model)
    return *shares(placement.kernels, asked, "fp16", None), placement.off_device


@pytest.mark.parametrize(("asked", "elsewhere"), [("ane", ["cast", "conv"]), ("all", [])])
def test_each_device_has_its_share_of_the_plans_cost(monkeypatch, asked, elsewhere):
    choices = [
        ("ios17.cast", "bnns", 0.1),
        ("ios18.constexpr_lut_to_dense", "bnns", 9.0),
        ("ios17.conv", "ane", 0.5),
        ("ios16.relu", "ane", 0.1),
        ("ios17.conv", "mps_graph", 0.3),
    ]
    ran, by_device, off_device = read_back(monkeypatch, choices, asked)
    assert by_device == pytest.approx({"ane": 0.6, "gpu": 0.3, "cpu": 0.1})
    assert (ran.ran_device, ran.ran_precision, ran.precision_share) == ("ane", "fp16", 1)
    assert [op.op_type for op in off_device] == elsewhere


@pytest.mark.skipif(not REAL_PLAN.exists(), reason="the plan is not beside the checkout")
def test_a_real_macs_plan_is_on_the_neural_engine_but_for_its_fp32_ends(monkeypatch):
    choices = []
    for row in csv.DictReader(REAL_PLAN.read_text().splitlines(), skipinitialspace=True):
        chosen = row["SelectedBackend"]
        column = [row[f"backend_{at}"] for at in range(4)].index(chosen)
        choices.append((row["OpType"], chosen, float(row[f"est_time_{column}"])))
    ran, by_device, off_device = read_back(monkeypatch, choices, "ane")
    on_ane = sum(cost for _, chosen, cost in choices if chosen == "ane")
    assert ran.device_share == pytest.approx(on_ane / sum(cost for *_, cost in choices))
    assert (ran.ran_device, ran.precision_share, set(by_device)) == ("ane", 1, {"ane", "cpu"})
    ends = ["tensor_buffer_to_tensor", "mul", "add", "cast", "cast"]
    assert [(op.op_type, op.device) for op in off_device] == [(op, "cpu") for op in ends]
