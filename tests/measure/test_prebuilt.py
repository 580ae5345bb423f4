"""An artifact is used only by a run that would have made the same."""

import json
from pathlib import Path

import numpy as np
import pytest

import kept_servers
import small_models
from backbench.backends import recipes
from backbench.backends.catalog import installed
from backbench.errors import BackbenchError
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.scenario import selection

TARGET = ["onnxruntime:cpu"]
LIST = Path("artifacts/artifacts.json")


def write_samples(scale, count=2):
    Path("calibration").mkdir(exist_ok=True)
    for index in range(count):
        np.savez(f"calibration/{index}.npz", x=small_models.normal(1, 8, 64) * (scale + index))


def test_whatever_shaped_an_artifact_must_be_the_same(build, monkeypatch, caplog):
    small_models.mlp()
    write_samples(1)
    Path("s.toml").write_text(scenario := 'model = "mlp.onnx"\ncalibration = "calibration"\n')
    (built,) = build("s.toml", TARGET, ["int8"])
    chosen = selection.parse(installed(), ["s.toml"], TARGET, ["int8"])
    with kept_servers.reused(), open_probe(chosen) as probe:

        def used():
            (case,) = probe.plan(chosen)[0].cases
            return Preparer(probe, "artifacts").artifact(case).make()

        def refuses(said):
            with pytest.raises(BackbenchError, match=f"{said}.*; build again"):
                used()

        def refuses_other_bits():
            with monkeypatch.context() as patch:
                patch.setattr(recipes, "int8_saturates", lambda _: "8-bit" in built.recipe)
                refuses(r"it has \d-bit weights, and this CPU takes \d-bit")

        path = Path("artifacts", built.file).absolute()
        Path("s.toml").write_text(scenario + "[target.'onnxruntime:cpu'.options]\n'session.x' = 1")
        assert used() == path and not caplog.text  # this runtime takes its options when it loads
        refuses_other_bits()
        write_samples(5)
        refuses("calibrated on other samples")
        write_samples(1)
        weights = path.with_name("weights.bin")
        weights.write_bytes(weights.read_bytes()[::-1])
        refuses("weights.bin has changed")

        listed = json.loads(LIST.read_bytes())
        del listed["artifacts"][0]["made_from"], listed["artifacts"][0]["file_hashes"]
        LIST.write_text(json.dumps(listed))
        assert used() == path and "an older backbench built it" in caplog.text
        refuses_other_bits()
        write_samples(1, count=3)
        refuses("was calibrated on 2 real samples, and this run would be calibrated on 3")


def test_an_engine_is_refused_after_its_options_change(build, measure, double):
    double("tensorrt", "nvidia")
    small_models.mlp()
    Path("s.toml").write_text(scenario := 'model = "mlp.onnx"\n')
    (built,) = build("s.toml", ["tensorrt:cuda"], ["fp32"])
    assert built.status == "ok", built.reason
    Path("s.toml").write_text(scenario + "[target.'tensorrt:cuda'.options]\nworkspace_mib = 64")
    with pytest.raises(BackbenchError, match=r"compiled with the options \{\}, not .*workspace"):
        measure("s.toml", ["tensorrt:cuda"], artifacts="artifacts")
