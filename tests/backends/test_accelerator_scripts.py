"""The load.py of TensorRT and of Core ML, each in a process of its own on its hardware's double."""

import subprocess
import sys
from pathlib import Path

import pytest

import small_models
from backbench.backends import load_scripts
from backbench.backends.catalog import installed
from backbench.measure.loadable import load_spec
from backbench.models.cache import Cache
from marks import needs_rtx

START = """
import sys, numpy as np, doubles.{}, small_models, load

def sqnr_db(run, rows, seed=0):
    x = small_models.normal(1, rows, 64, seed=seed)
    return small_models.sqnr_db(run(dict(x=x))["y"], small_models.mlp_in_numpy(x))

def refusal(run, x):
    try:
        run(dict(x=x))
    except ValueError as error:
        return str(error)
"""


def write_script(case, model, runner):
    spec = load_spec(case, Path(model), Cache())
    template = installed().backend(case.target).load_template
    settings = runner.settings(spec)
    Path("load.py").write_text(load_scripts.render(template, model, case, spec, settings))
    return settings


def run_beside(double, checks):
    script = START.format(double) + checks + "\nassert 'backbench' not in sys.modules"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


@needs_rtx
def test_tensorrt_builds_the_measured_engine_once_and_another_for_other_shapes(plan, double):
    from backbench_runners.tensorrt.runner import TensorRtRunner

    text = f"""model = '{small_models.mlp(rows="n")}'
        shape_mode = 'dynamic'
        dims.n = {{min = 2, opt = 4, max = 16}}
        target.'tensorrt:cuda'.options = {{cuda_graph = true, optimization_level = 1}}"""
    planned = plan(text, targets=["tensorrt:cuda"], precisions=["tf32"])
    settings = write_script(planned.groups[0].cases[0], "mlp.onnx", TensorRtRunner())
    assert settings["builder"] == {"tf32": True, "optimization_level": 1, "workspace_bytes": None}
    assert settings["optimization_profile"] == {"x": [[1, 2, 64], [1, 4, 64], [1, 16, 64]]}
    double("tensorrt", "nvidia")
    checks = """
run, engines = load.load(), load.MODEL.with_name("engines")
assert min(sqnr_db(run, rows, seed) for seed, rows in enumerate([3, 3, 16, 3])) > 100
assert len(list(engines.iterdir())) == 1
assert sqnr_db(run, 17) > 100 and len(list(engines.iterdir())) == 2
assert "expected [1, -1, 64]" in refusal(run, np.zeros((1, 4, 65), "float32"))
load.build, load.CUDA_GRAPH, doubles.nvidia.SETTINGS["sized_by_data"] = None, False, True
assert sqnr_db(load.load(), 5) > 100"""
    run_beside("nvidia", checks)
    assert Path("graph-launched").exists()


def test_core_ml_loads_with_the_measured_hints_and_refuses_another_shape(plan, double):
    pytest.importorskip("onnx2coreml")
    from backbench.backends.coreml.convert.service import CoreMlService
    from backbench_runners.coreml.runner import CoreMlRunner

    source = small_models.mlp(rows="n")
    text = f"model = '{source}'\n"
    text += "target.'coreml:ane'.options.specializationStrategy = 'fastprediction'"
    planned = plan(text, targets=["coreml:ane"], precisions=["fp16"], dims=["n=8"])
    case = planned.groups[0].cases[0]
    CoreMlService().convert(source, Path("m.mlpackage"), case.point.shapes, "fp16", 0, 0)
    assert write_script(case, "m.mlpackage", CoreMlRunner()) == {
        "compute_units": "CPU_AND_NE",
        "optimization_hints": {"specializationStrategy": "FastPrediction"},
    }
    double("coreml", "mac")
    checks = """
opened, start = [], doubles.mac.ModelProxy.__init__
doubles.mac.ModelProxy.__init__ = lambda *given: opened.append(given) or start(*given)
run = load.load()
((_, _, units, _, hints, _),) = opened
assert (units, hints) == ("CPU_AND_NE", {"specializationStrategy": "FastPrediction"})
assert 55 < sqnr_db(run, 8) < 80
assert "expected [1, 8, 64]" in refusal(run, np.zeros((1, 9, 64)))"""
    run_beside("mac", checks)
