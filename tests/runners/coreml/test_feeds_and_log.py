"""The runner in this process, on a model that holds on to its inputs and prints as Core ML does."""

import gc
import os
import weakref
from dataclasses import asdict
from types import SimpleNamespace

import numpy as np
import pytest

pytest.importorskip("coremltools")

from backbench_runners.coreml import compile_log, plan, runner
from backbench_runners.handovers import StageCall
from backbench_runners.protocol import Kernel, LoadSpec, Placement, Port, UnsupportedError

FAILURE = (
    b"2026-01-02 03:04:05.678 python[1:2] ANECCompile(/Users/some one/m.mlmodelc/model.mil) "
    b"FAILED: err=(\n"
)
pytestmark = pytest.mark.usefixtures("capfd")  # standard error is then a file, as in a worker


@pytest.fixture
def fed():
    """Weak references to every array that a model was given."""
    return []


@pytest.fixture
def load(monkeypatch, fed):
    monkeypatch.setattr(compile_log, "_sections", [])
    on_ane = Placement(kernels=[Kernel(device="ane", precision="fp16", macs=None)])
    monkeypatch.setattr(plan, "read", lambda *_: on_ane)

    def start(device="ane", prints=b"", rounds_as_the_cpu=False):
        def open_model(path, unit, options):
            def predict(feed, state):
                fed.extend(map(weakref.ref, feed.values()))
                return {"y": feed["x"] * (2 if unit == "cpu" or rounds_as_the_cpu else 2.001)}

            os.write(2, b"" if unit == "cpu" else prints)
            return SimpleNamespace(predict=predict)

        monkeypatch.setattr(runner, "_open", open_model)
        port = Port(name="x", dtype="float16", shape=[16], low=[1], high=[999])
        facts = {"inputs": [asdict(port)], "outputs": ["y"], "precision": "fp16", "images": []}
        facts |= {"function": "main", "has_state": False}
        facts |= {
            key: {} for key in ("onnx_tensors", "precisions", "deciding", "reads", "palettes")
        }
        shapes = {f"{bound}shapes": {"x": [16]} for bound in ("", "min_", "opt_", "max_")}
        case = {"model": "m.mlmodelc", "device": device, "precision": "fp16", "threads": 1}
        spec = LoadSpec(**case, **shapes, fixed_dims={}, output_names=["y"], model_facts=facts)
        (made := runner.CoreMlRunner()).load(spec)
        return made, spec

    return start


def sample(size=16, start=0):
    return {"x": np.arange(start, start + size, dtype=np.float16)}


def test_no_input_is_ever_freed_and_many_samples_share_their_memory(load, fed):
    model, _ = load("cpu")
    for start, size in enumerate([16] * 50 + [*range(1, 200)]):
        given = sample(size, start)
        np.testing.assert_array_equal(model.evaluate(given)["y"], 2 * given["x"])
    model._matches_the_cpu(sample())
    del model
    gc.collect(0)
    arrays = [reference() for reference in fed]
    assert all(array is not None for array in arrays)
    assert len({id(array) for array in arrays[:50]}) == 1
    assert sum({id(array.base): array.base.size for array in arrays}.values()) < 4 * 199


def test_a_stage_writes_each_hand_over_into_the_one_array_that_core_ml_has(load, fed):
    model, spec = load("cpu")
    stage = StageCall("s", model, spec, sample(), is_concurrent=False)
    for start in 1, 2, 3:
        stage.write(given := sample(start=start), keeps_state=False)
        np.testing.assert_array_equal(stage.bound.outputs(stage.run())["y"], 2 * given["x"])
    assert fed[0]() is not None and all(one() is fed[0]() for one in fed)
    with pytest.raises(UnsupportedError, match="several pipelines in flight"):
        StageCall("s", model, spec, sample(), is_concurrent=True)


def test_a_failed_compile_is_quoted_without_paths_and_only_for_its_own_model(load):
    (before, _), (failed, _), (after, _) = load(), load(prints=FAILURE), load(prints=b"chatter\n")
    placement = failed.placement(sample())
    assert placement.warning.endswith("Neural Engine failed: ANECCompile(...) FAILED: err=(")
    assert placement.kernels == []
    for placement in before.placement(sample()), after.placement(sample()):
        assert (placement.warning, placement.kernels[0].device) == (None, "ane")


def test_a_failure_during_a_prediction_counts_and_the_cpus_results_settle_it(load):
    model, _ = load(rounds_as_the_cpu=True)
    os.write(2, b"E5RT: MILCompilerForANE error: failed to compile ANE model using ANEF.\n")
    placement = model.placement(sample())
    assert "MILCompilerForANE" in placement.warning
    assert [kernel.device for kernel in placement.kernels] == ["cpu"]


def test_bindings_without_timers_give_no_times(load):
    model, _ = load()
    figures = model.device_figures(model.bind(sample()))
    assert (figures.runtime_call_ms, figures.runtime_load_ms) == (None, None)


@pytest.mark.parametrize(("release", "suffix"), [("14.6", "-ungrouped"), ("15.0", ""), ("", "")])
def test_palettes_are_grouped_where_macos_has_that(monkeypatch, release, suffix):
    monkeypatch.setattr(runner.platform, "mac_ver", lambda: (release, (), "arm64"))
    recipe = runner.CoreMlRunner().recipe("ane", "palette4-weights")
    assert recipe == f"coreml-palette4-weights{suffix}"
