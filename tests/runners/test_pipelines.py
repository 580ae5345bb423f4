"""Runs planned pipelines in the test's own process, beside a plain script."""

import pkgutil
from pathlib import Path

import numpy as np
import pytest

import chained_models
import stateful_models
from backbench.scenario.parts import part_cases
from backbench_runners.assemblies import AssemblySpec, PartSpec
from backbench_runners.handovers import StageWiring
from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.pipelines import PipelineCalls, PipelineWiring
from backbench_runners.protocol import LoadSpec, Runner, StatefulCall
from backbench_runners.timing import time_concurrently
from backbench_runners.workloads import Turn
from chained_models import ENCODE, PIPELINE, by_script, save

pytestmark = pytest.mark.runtime

ORT = "backbench_runners.onnxruntime.runner:OnnxRuntimeRunner"
OPENVINO = "backbench_runners.openvino.runner:OpenVinoRunner"
UNBUFFERED = f"{__name__}:Unbuffered"
ON_EACH = pytest.mark.parametrize("runner", [ORT, OPENVINO, UNBUFFERED])


class Unbuffered(OnnxRuntimeRunner):
    """Copies its inputs when it is bound, and offers no buffers, as a plug-in may."""

    bind_buffers = Runner.bind_buffers

    def bind(self, inputs):
        return super().bind({name: values.copy() for name, values in inputs.items()})


@pytest.fixture(autouse=True)
def models():
    chained_models.write()


def spec_of(path, outputs, least, most):
    bounds = {"min_shapes": least, "opt_shapes": least, "max_shapes": most, "fixed_dims": {}}
    settings = {"device": "cpu", "precision": "fp32", "threads": 1, "output_names": list(outputs)}
    return LoadSpec(model=str(path), shapes=least, **bounds, **settings)


def load(wiring, specs, runners):
    parts = [
        PartSpec(name=name, runner=runners[at % len(runners)], spec=spec)
        for at, (name, spec) in enumerate(specs.items())
    ]
    runner = wiring.runner({part.name: pkgutil.resolve_name(part.runner)() for part in parts})
    runner.load(AssemblySpec(**vars(parts[-1].spec), parts=parts, wiring=wiring))
    return runner


@pytest.fixture
def loaded(plan):
    def invoke(text, *runners):
        (case,) = plan("precisions = 'fp32'\n" + text).cases
        specs = {
            name: spec_of(part.model.path, part.model.outputs, part.bounds[0], part.bounds[2])
            for name, part in part_cases(case).items()
        }
        wiring = case.model.assembly.wiring(case.point.shapes)
        return load(wiring, specs, runners), case.samples[0].tensors()

    return invoke


def stage(name, rest=""):
    return f'[[stage]]\nname = "{name}"\nmodel = "{name}.onnx"\n{rest}\n'


@pytest.mark.parametrize("runners", [[ORT], [OPENVINO], [ORT, OPENVINO], [UNBUFFERED]])
def test_every_call_and_every_repeat_equals_the_scripts(loaded, runners):
    runner, sample = loaded("dims.seq = 5\n" + PIPELINE, *runners)
    latents, y = by_script(**sample)
    tolerance = 1e-4 if OPENVINO in runners else 0
    call = runner.bind(sample)
    for _ in range(3):
        np.testing.assert_allclose(runner.outputs(call())["y"], y, rtol=0, atol=tolerance)
    repeats = [one for one in runner.stage_results(sample) if one.part == "denoise"]
    np.testing.assert_allclose([one.outputs["x_next"] for one in repeats], latents, atol=tolerance)
    assert [one.inputs["t"].item() for one in repeats] == chained_models.TIMESTEPS


@pytest.mark.parametrize("kind", [ORT, OPENVINO])
def test_pipelines_in_flight_keep_their_own_values(loaded, kind):
    runner, sample = loaded("dims.seq = 5\n" + PIPELINE, kind)
    samples = [sample, {name: -values for name, values in sample.items()}]
    calls = [runner.bind_concurrent(one) for one in samples]
    time_concurrently(calls, 0, 10**9, 40)
    for result, one in zip([call() for call in calls], samples, strict=True):
        np.testing.assert_allclose(result["y"], by_script(**one)[1], atol=1e-4)


def test_each_sample_has_a_lap_for_each_stage(loaded):
    runner, sample = loaded("dims.seq = 5\n" + PIPELINE, ORT)
    turn = Turn(process=0, round=0, rewarm_ns=1, duration_ns=10**12, max_calls=4)
    block = PipelineCalls().start(runner, sample, runner.bind(sample))(turn)
    assert list(block.laps_ns) == ["stage:encode", "stage:denoise", "stage:decode"]
    assert (np.sum(list(block.laps_ns.values()), axis=0) <= block.samples_ns).all()
    assert runner.parts["encode"]._settings["session_config"] == {
        "session.force_spinning_stop": "1"
    }


@ON_EACH
def test_outputs_that_are_the_inputs_can_change_places(loaded, runner):
    signature = "(float[4] a, float[4] b) => (float[4] c, float[4] d)"
    save("swap", signature, "c = Identity(a) d = Identity(b)")
    runner, sample = loaded(
        stage("swap", "repeat = 4\nfeed = {a = 'swap.d', b = 'swap.c'}"), runner
    )
    outputs = runner.bind(sample)()
    np.testing.assert_array_equal([outputs["c"], outputs["d"]], [sample["b"], sample["a"]])


@ON_EACH
def test_a_loop_starts_from_an_earlier_stage_and_takes_a_scalar_schedule(loaded, runner):
    save("scale", "(float[1, n, 16] x, float k) => (float[1, n, 16] y)", "y = Mul(x, k)")
    keys = "repeat = 2\nfeed.x = 'scale.y'\nfirst.x = 'encode.hidden'\nschedule.k = [0.5, 8]"
    runner, sample = loaded("dims.seq = 2\n" + ENCODE + stage("scale", keys), runner)
    call, (hidden,) = runner.bind(sample), chained_models.call("encode", **sample)
    for _ in range(2):
        np.testing.assert_allclose(call()["y"], 4 * hidden, atol=1e-5)


def _picking(taken):
    body = "zero = Constant<value_float = 0.0>() up = Greater(x, zero) y = Compress(x, up)"
    save("pick", "(float[6] x) => (float[kept] y)", body)
    save("negate", f"(float[{taken}] z) => (float[{taken}] y)", "y = Neg(z)")
    return stage("pick") + stage("negate", "feed.z = 'pick.y'")


@ON_EACH
def test_a_size_that_depends_on_the_data_is_handed_over(loaded, runner):
    runner, _ = loaded(_picking("n"), runner)
    for x in np.float32([[1, -1, 2, -2, 3, -3], [5, 4, 0, 0, 0, 0]]):
        np.testing.assert_array_equal(runner.bind({"x": x})()["y"], -x[x > 0])


def test_what_inference_cannot_tell_is_checked_in_the_first_run(loaded):
    runner, _ = loaded(_picking(2), ORT)
    message = r"stage 'negate': input 'z' is fed 'pick.y', which has shape \[6\]; expected \[2\]"
    with pytest.raises(ValueError, match=message):
        runner.bind({"x": np.ones(6, np.float32)})()


def test_state_lasts_through_the_repeats_and_is_reset_between_calls():
    x = np.ones((4, stateful_models.WIDTH), np.float32)
    shapes = {"x": list(x.shape)}
    spec = spec_of(stateful_models.recurrent(), ["y"], shapes, shapes)
    wiring = PipelineWiring([StageWiring(name="cell", repeat=3, given={"x": "x"})])
    call = load(wiring, {"cell": spec}, [OPENVINO]).bind({"x": x})
    assert isinstance(call, StatefulCall)
    for _ in range(2):
        np.testing.assert_allclose(
            call()["y"], stateful_models.first_of_recurrent(3 * x), atol=1e-4
        )


def test_a_run_gives_the_scripts_outputs_across_runtimes_and_under_load(measure):
    text = "dims.seq = 5\nthroughput.requests = 2\n" + PIPELINE + "target = 'ov:cpu'"
    Path("case.toml").write_text(text)
    single, in_flight = measure("case.toml")
    assert (single.status, single.variant) == ("ok", "decode=openvino:cpu"), single.reason
    assert (in_flight.status, in_flight.requests) == ("ok", 2), in_flight.reason
    with np.load(single.outputs_file) as saved:
        np.testing.assert_allclose(saved["y"], by_script(saved["prompt"], saved["x"])[1], atol=1e-4)


def test_a_stage_is_calibrated_on_other_shapes_than_the_cases(measure):
    text = "dims.seq = [3, 6]\nshape_mode = 'dynamic'\n" + PIPELINE + "precision = 'int8'"
    Path("case.toml").write_text(text)
    (row,) = measure("case.toml")
    assert (row.precision, row.required) == ("mixed", False)
    assert 0.99 < row.cosine < 0.999999, row.reason


def test_an_emulated_stage_runs_once_and_is_replayed_in_the_timed_calls(loaded):
    runner, inputs = loaded("dims = { seq = 4 }\n" + PIPELINE, ORT)
    calls, step = [], runner.parts["denoise"]
    bind = step.bind

    def counting(own):
        call = bind(own)
        return lambda: calls.append(None) or call()

    step.bind = counting
    call = runner.bind(inputs)
    expected = {name: values.copy() for name, values in call().items()}
    repeats = len(calls)
    take_turn = PipelineCalls(["denoise"]).start(runner, inputs, call)
    block = take_turn(Turn(process=0, round=0, rewarm_ns=0, duration_ns=10**10, max_calls=3))
    assert len(calls) == 2 * repeats > 2 and len(block.samples_ns) == 3
    assert block.laps_ns["emulator:denoise"] == block.laps_ns["emulator:denoise"][:1] * 3
    np.testing.assert_equal(call(), expected)
    assert "emulator:encode" not in block.laps_ns
