"""Small models for the emulator, and a way to compile and run them in this process."""

import functools
from pathlib import Path

import numpy as np
import onnx
import onnxruntime as ort
import pytest

from backbench.backends.npu import calibration, config, stages
from backbench.backends.npu.compiler import Compiler
from backbench.backends.npu.config import LoadedConfig, QuantConfig
from backbench.backends.npu.service import NpuService
from backbench.backends.npu.setup import assign
from backbench.measure.helpers import HelperPool
from backbench_runners.npu.graph import FoldedGraph
from backbench_runners.npu.nodes import nodes_of
from backbench_runners.npu.program import Program
from backbench_runners.npu.spec import ProgramSpec
from small_models import MLP_WEIGHTS, normal, samples, save


def everything(kind, **settings):
    return {"model_config": {"all_node_type": kind, **settings}}


def assigned(path, document):
    loaded = LoadedConfig(QuantConfig.model_validate(document), "config.json")
    return assign(loaded, nodes_of(onnx.load(path)))


def compiled(path, document, inputs, accumulator_bits=None):
    """Return the program, and what the compiler says of it."""
    assignment, graph = assigned(path, document), FoldedGraph(path, 1)
    settings = assignment.config.settings
    draft = ProgramSpec(
        model=str(path),
        types=assignment.types,
        ranges={},
        output_type=settings.model_output_type,
        accumulator_bits=accumulator_bits,
    )
    observed = calibration.observe(graph, inputs, settings.activation.needs_histograms)
    readers = [functools.partial(dict, sample) for sample in inputs]
    made = Compiler(graph, draft, observed).compile(assignment.config, readers, 16)
    return Program(graph, made.spec), made


def compile_in_this_process(monkeypatch):
    """Spare a run the compiler's helper process, whose imports take two seconds for each case."""
    service, start = NpuService(), HelperPool.converter

    def converter(helpers, wanted, *arguments):
        return service if wanted is stages.SERVICE else start(helpers, wanted, *arguments)

    monkeypatch.setattr(HelperPool, "converter", converter)


def in_float(path, sample):
    session = ort.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, sample), strict=True))


def sqnr_db(got, want):
    assert got.shape == want.shape
    noise = np.square(got.astype(np.float64) - want).sum()
    return 10 * np.log10(np.square(want, dtype=np.float64).sum() / noise) if noise else np.inf


SHARED = Path(__file__).parents[3] / "shared"
SAMPLES = [{"x": normal(1, 8, 64, seed=seed)} for seed in range(4)]
X = SAMPLES[0]


def shared(name):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not beside the checkout")
    return config.read(SHARED / name)


def layer(weights=MLP_WEIGHTS["w1"]):
    text = "m (float[1, rows, 64] x) => (float[1, rows, 128] y) { y = MatMul(x, w) }"
    return save("layer.onnx", text, w=weights)


def with_an_outlier():
    values = normal(1, 2000, 64)
    values[0, 0, 0] = 60
    return [{"x": values}]


def attention(gate=""):
    """Write a scenario whose model has a padding mask, as exporters write it, before a softmax."""
    text = """m (float[8, 32] x, float[1, 8] attention_mask) => (float[8, 32] y) {
        q = MatMul(x, w)
        k = Transpose(x)
        scores = MatMul(q, k)
        padding = Sub(one, attention_mask)
        offsets = Mul(padding, lowest)
        masked = Add(scores, offsets)
        weights = Softmax(masked)
        mixed = MatMul(weights, x)
        summed = CumSum(mixed, last)
        y = Tanh(summed)
    }"""
    constants = {"one": np.float32(1), "lowest": np.finfo(np.float32).min, "last": -1}
    save(
        "m.onnx",
        text,
        w=normal(32, 32, scale=0.03),
        **{k: np.array(v) for k, v in constants.items()},
    )
    for folder, count in ("data", 4), ("calibration", 24):
        xs = [normal(8, 32, seed=count + n).clip(-2, 2) for n in range(count)]
        masks = [np.float32([np.arange(8) < 5 + n % 3]) for n in range(count)]
        samples(folder, x=xs, attention_mask=masks)
    Path("m.toml").write_text(
        f'model = "m.onnx"\ndata = "data"\ncalibration = "calibration"\n{gate}'
    )
    return "m.toml"
