"""Any assembly is converted, calibrated, judged and read back through its parts."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import growing_wiring
import kept_servers
from backbench.errors import CaseError
from backbench.measure import outputs, part_readback, readback
from backbench.measure.assembling import require_one_interpreter
from backbench.measure.part_samples import sampled_parts, spread
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Runtime, open_probe
from backbench.measure.processes import check_untimed
from backbench.measure.recording import to_record
from backbench.models.assembled import assembled
from backbench.models.assemblies import Assembly, Part, PartUse
from backbench.records.row import NO_RUN
from backbench.records.schema import Selection
from backbench.scenario.cases import PartChoice
from backbench.scenario.parts import part_cases
from backbench_runners.protocol import Kernel, Placement
from backbench_runners.tensor_files import read_tensors
from backbench_runners.workloads import Workload
from growing_wiring import STEPS, WIDTH, Growing
from small_models import normal, save, sqnr_db
from stored_models import MODELS

ORT, OPENVINO = "onnxruntime:cpu", "openvino:cpu"
A, B, C = (normal(WIDTH, WIDTH, seed=seed, scale=0.125) for seed in (1, 2, 3))
STEP = """step (float[1, 64] x, float[n, 64] past) => (float[1, 64] y, float[m, 64] present) {
    old = MatMul(past, c)
    new = MatMul(x, b)
    present = Concat<axis = 0>(past, new)
    both = Concat<axis = 0>(old, new)
    y = ReduceMean<axes = [0]>(both)
}"""


@dataclass
class Loop(Assembly):
    parts: list[Part]
    is_judged_apart: bool
    workload = Workload()

    @property
    def identity(self):
        return self.is_judged_apart

    def uses(self, shapes):
        least, most = ({**shapes, "past": [rows, WIDTH]} for rows in (0, STEPS - 1))
        return {
            "first": PartUse(calls=1, shapes=shapes, least=shapes, most=shapes),
            "step": PartUse(calls=STEPS, shapes=most, least=least, most=most),
        }

    def wiring(self, shapes):
        return Growing(self.is_judged_apart)


def in_numpy(x):
    """Give each step's input and history, and then the last output and history."""
    states = [(x @ A, np.zeros((0, WIDTH), np.float32))]
    for _ in range(STEPS):
        x, past = states[-1]
        y = np.concatenate([past @ C, x @ B]).mean(axis=0, keepdims=True)
        states.append((y, np.concatenate([past, x @ B])))
    return states


@pytest.fixture
def whole(plan):
    """Makes a case of the assembly, which has the samples of its first part."""
    save("first.onnx", "first (float[1, 64] x) => (float[1, 64] y) { y = MatMul(x, a) }", a=A)
    save("step.onnx", STEP, b=B, c=C)
    (plain,) = plan('model = "first.onnx"\nprecisions = "int8"').cases
    step = plan('model = "step.onnx"\ndims.n = 1').cases[0].model

    def make(is_judged_apart=False, step=step, **changes):
        loop = Loop([Part("first", plain.model), Part("step", step)], is_judged_apart)
        model = assembled("loop", loop, plain.model.inputs, ["present" if is_judged_apart else "y"])
        return replace(plain, **{"source": model, "model": model, "precision": "fp32"} | changes)

    return make


@pytest.fixture
def probe(monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(Path(growing_wiring.__file__).parent))
    with kept_servers.reused(), open_probe(Selection()) as opened:
        yield opened


@pytest.mark.runtime
def test_each_part_is_calibrated_on_its_own_inputs_and_runs_as_asked(whole, probe):
    case = whole(precision="int8", part_choices={"first": PartChoice(target=OPENVINO)})
    samples = sampled_parts(case, probe)["step"].calibration
    states = [in_numpy(sample.tensors()["x"]) for sample in case.calibration]
    picks = spread(len(states), STEPS, len(samples))
    for sample, (index, number) in zip(samples, picks, strict=True):
        for name, want in zip(("x", "past"), states[index][number], strict=True):
            np.testing.assert_allclose(sample.tensors()[name], want, atol=1e-5)
    assert {number for _, number in picks} == set(range(STEPS))

    for one in case, whole(precision="int8", target=OPENVINO):
        measured = check_untimed(Preparer(probe).prepare(one), probe.workspace)
        row, truth = to_record(measured, NO_RUN).row, in_numpy(one.samples[0].tensors()["x"])
        assert not measured.error
        own_db = sqnr_db(read_tensors(measured.prepared.first_outputs)["y"], truth[-1][0])
        assert 15 < row.sqnr_db <= own_db + 0.01 < 60
        assert {ran.ran_precision for ran in measured.part_read_backs.values()} == {"int8"}
        assert (row.ran_precision, row.weights, row.reference) == ("int8", "real", f"{ORT} fp32")


@pytest.mark.runtime
def test_a_model_with_its_own_evaluation_is_judged_on_that_and_compared_on_the_timed_call(
    whole, probe
):
    case = whole(is_judged_apart=True, target=OPENVINO)
    prepared = Preparer(probe).prepare(case)
    row = to_record(check_untimed(prepared, probe.workspace), NO_RUN).row
    y, history = in_numpy(case.samples[0].tensors()["x"])[-1]
    assert (row.status, row.reason, row.sqnr_db > 90) == ("ok", None, True)
    assert sqnr_db(read_tensors(prepared.reference.outputs[0])["present"], history) > 90
    assert sqnr_db(read_tensors(prepared.first_outputs)["y"], y) > 90
    change = outputs.change(prepared, prepared)
    assert (change.cosine, change.left_out) == (pytest.approx(1), None)

    refused = Preparer(probe).prepare(whole(part_choices={"step": PartChoice(precision="tf32")}))
    assert refused.error.skips and refused.error.reason.startswith("step: ")


def test_a_part_takes_what_its_choice_leaves_open_from_the_case(whole):
    case = whole(precision="int8", part_choices={"first": PartChoice(precision="fp32")})
    first, step = part_cases(case).values()
    assert (first.id, first.dynamic) == (f"case/{ORT}/fp32/x=1x64/part=first", False)
    assert (step.precision, step.dynamic) == ("int8", True)
    assert [shapes["past"][0] for shapes in step.bounds] == [0, STEPS - 1, STEPS - 1]


def test_a_part_with_compressed_weights_runs_as_it_is_stored(whole, plan):
    stored = plan(f'model = "{MODELS["per-axis"].save()}"').cases[0]
    first, step = part_cases(whole(step=stored.model)).values()
    assert (first.precision, first.is_as_stored) == ("fp32", False)
    assert (step.precision, step.is_as_stored) == ("int8-weights", True)
    first, step = part_cases(
        whole(step=stored.model, precision="int8-weights", is_as_stored=True)
    ).values()
    assert (first.precision, step.precision) == ("fp32", "int8-weights")


def read_back(placements, case):
    return {
        name: readback.read_back(placements[name], part)[0]
        for name, part in part_cases(case).items()
    }


def test_shares_are_weighed_by_work_times_calls_and_each_part_must_run_as_asked(whole):
    def ran_in(precision):
        return Placement(kernels=[Kernel(device="cpu", precision=precision, macs=1)])

    case, placements = whole(precision="int8"), {"first": ran_in("fp32"), "step": ran_in("int8")}
    parts = read_back(placements, case)
    merged = part_readback.merged(parts, placements, case)
    step_rows = STEPS * STEPS  # in each call, three of history and a new one
    assert (merged.ran_precision, merged.precision_share) == ("int8", step_rows / (step_rows + 1))
    with pytest.raises(CaseError, match=r"^first: under half of the arithmetic ran in int8"):
        part_readback.require_as_asked(parts, case)

    placements["first"] = ran_in(None)
    parts = read_back(placements, case)
    assert part_readback.merged(parts, placements, case).precision_share is None


def test_parts_under_different_interpreters_are_skipped():
    runtimes = {name: Runtime("", f"/{name}/python", None) for name in "ab"}
    with pytest.raises(CaseError, match=r"a: /a/python; b: /b/python") as refused:
        require_one_interpreter(runtimes)
    assert refused.value.skips


@given(st.integers(0, 70), st.integers(0, 70), st.integers(1, 70))
def test_calls_are_picked_once_each_from_the_first_to_the_last(samples, calls, most):
    picks = spread(samples, calls, most)
    assert len(set(picks)) == len(picks) == min(samples * calls, most)
    assert all(0 <= index < samples and 0 <= number < calls for index, number in picks)
    assert len({index for index, _ in picks}) == min(samples, len(picks))
    if len(picks) > 1:
        assert (picks[0][1], picks[-1][1]) == (0, calls - 1)
