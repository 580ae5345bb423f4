"""Compiles and runs small models on the emulator, in this process."""

import functools

import numpy as np
import onnx
import onnxruntime as ort

from backbench.npu import calibration
from backbench.npu.assignment import assign
from backbench.npu.compiler import Compiler
from backbench.npu.config import LoadedConfig, QuantConfig
from backbench_runners.npu.blueprint import Blueprint
from backbench_runners.npu.graph import Graph
from backbench_runners.npu.nodes import nodes_of
from backbench_runners.npu.program import Program


def everything(kind, **settings):
    return {"model_config": {"all_node_type": kind, **settings}}


def assigned(path, document):
    loaded = LoadedConfig(QuantConfig.model_validate(document), "config.json")
    return assign(loaded, nodes_of(onnx.load(path)))


def compiled(path, document, samples, accumulator_bits=None):
    """The program, and what the compiler says of it."""
    assignment, graph = assigned(path, document), Graph(path, 1)
    settings = assignment.loaded.config.settings
    draft = Blueprint(
        model=str(path),
        types=assignment.types,
        ranges={},
        output_type=settings.model_output_type,
        accumulator_bits=accumulator_bits,
    )
    seen = dict(calibration.observe(graph, samples, settings.activation.needs_histograms))
    readers = [functools.partial(dict, sample) for sample in samples]
    made = Compiler(graph, {}, draft, seen).compile(settings, readers, 16)
    return Program(graph, made.blueprint), made


def in_float(path, sample):
    session = ort.InferenceSession(path)
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, sample), strict=True))


def sqnr_db(got, want):
    assert got.shape == want.shape
    noise = np.square(got.astype(np.float64) - want).sum()
    return 10 * np.log10(np.square(want, dtype=np.float64).sum() / noise) if noise else np.inf
