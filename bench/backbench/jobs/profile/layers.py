"""Compares each layer's output in a case's precision with its output in fp32."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from backbench.analysis import layer_errors
from backbench.analysis.attribution import kind_of
from backbench.backends import recipes
from backbench.backends.base import EstimatingBackend
from backbench.backends.catalog import installed
from backbench.backends.workspace import Artifact
from backbench.errors import CaseError
from backbench.files import content_key
from backbench.measure.exact import reference_target
from backbench.measure.loadable import make_loadable
from backbench.measure.preparation import Preparer
from backbench.measure.probe import Probe
from backbench.models import weights
from backbench.models.convert import editing
from backbench.models.model import Graph, Node
from backbench.models.onnx_analysis import random_tensors
from backbench.models.padding_masks import padding_of
from backbench.records.profiles import Errors
from backbench.records.schema import CaseRecord
from backbench.scenario.cases import Case
from backbench.wording import listing
from backbench_runners.tensor_files import read_tensors

_PASS_ELEMENTS = 2**27  # a model is run again for each 512 MiB of its layers' outputs
_ROUNDED = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}


def find(case: Case, record: CaseRecord, probe: Probe) -> Errors:
    """Find each layer's error in a case that has been run, or raise CaseError."""
    source = case.source if case.model.is_native else case.model
    if source.format != "onnx" or source.stored_precision != "fp32":
        raise CaseError("unsupported", "it needs an ONNX model in fp32")
    graph, target = source.graph(case.point.shapes), reference_target("onnx")
    assert graph and target and source.outline
    random = random_tensors(source.outline)
    backend, workspace = installed().backend(case.target), probe.workspace
    plain, original = case.as_reference(target, source), recipes.as_stored(source, workspace)
    with tempfile.TemporaryDirectory(dir=workspace.scratch, ignore_cleanup_errors=True) as scratch:
        reference, reduced = _ModelCopy(plain, original, scratch), None
        ran = record.row.latency_ms is not None or record.row.reason_code == "nan"
        if ran and backend.is_timed and not case.model.is_native:
            artifact = Preparer(probe).artifact(case)
            if artifact.make().suffix.casefold() == ".onnx":
                reduced = _ModelCopy(case, artifact, scratch)
        if simulated := not reduced and case.precision in _ROUNDED:
            reduced = _ModelCopy(plain, original, scratch)
            reduced.round_to(_ROUNDED[case.precision], graph.floats)
        layers, padding = {}, padding_of(source, case.samples[0].tensors)
        for nodes in _batches(graph):
            workspace.activity(f"comparing the layers of {case.id}")
            named = {node.outputs[0]: node for node in nodes}
            want = reference.outputs(list(named), probe)
            got = reduced.outputs(list(named), probe) if reduced else {}
            for name, node in named.items():
                reduced_values = None if name in random else got.get(name)
                real = padding.real(name, want[name].shape)
                layers[name] = layer_errors.measure(node, want[name], reduced_values, real)
    if isinstance(backend, EstimatingBackend) and record.emulation:
        known = backend.layer_errors(record)
        for name, layer in layers.items():
            if layer.node in known and name not in random:
                cosine, sqnr_db = known[layer.node]
                layers[name] = layer.replace(cosine=cosine, sqnr_db=sqnr_db, finite=True)
    found = layer_errors.summarise(layers, graph, case.precision, record.row.min_cosine, simulated)
    if unjudged := listing(layer.node for name, layer in layers.items() if name in random):
        finding = f"What depends on a random number is not judged: {unjudged}."
        return found.replace(findings=[*found.findings, finding])
    return found


def _batches(graph: Graph) -> Iterator[list[Node]]:
    batch: list[Node] = []
    elements = 0
    for node in graph.live():
        if node.outputs[0] in graph.floats and kind_of(node.op_type) != "layout":
            size = graph.elements.get(node.outputs[0], 2**20)
            if batch and elements + size > _PASS_ELEMENTS:
                yield batch
                batch, elements = [], 0
            batch.append(node)
            elements += size
    if not batch:
        raise CaseError("unsupported", "no layer is known to hold floats")
    yield batch


class _ModelCopy:
    """A copy of a model, to which any layer can be added as an output."""

    def __init__(self, case: Case, artifact: Artifact, scratch: str) -> None:
        self._case, self._key = case, artifact.key
        self._path = Path(tempfile.mkdtemp(dir=scratch), "model.onnx")
        source = artifact.make()
        self._model = editing.load(source)
        weights.ModelWriter(self._path).save(self._model, source.parent)

    def round_to(self, element: int, floats: frozenset[str]) -> None:
        """Round each node's result. The weights and the arithmetic within a node stay exact."""
        self._model, nodes = editing.load(self._path, 13), []
        for node in self._model.graph.node:
            nodes.append(node)
            for at, name in enumerate(node.output):
                if name in floats and node.op_type != "Constant":
                    node.output[at] = f"{name}/exact"
                    nodes.append(_cast(f"{name}/exact", f"{name}/rounded", element))
                    nodes.append(_cast(f"{name}/rounded", name, TensorProto.FLOAT))
        editing.replace(self._model.graph.node, nodes)

    def outputs(self, tensors: list[str], probe: Probe) -> dict[str, NDArray[Any]]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        made = {name for node in model.graph.node for name in node.output}
        added = {f"{name}/probe": name for name in tensors if name in made}
        if not added:
            return {}
        for copy, name in added.items():
            model.graph.node.append(_cast(name, copy, TensorProto.FLOAT))
            model.graph.output.append(helper.make_tensor_value_info(copy, TensorProto.FLOAT, None))
        self._path.write_bytes(model.SerializeToString())

        names = tuple(value.name for value in model.graph.output)
        case = replace(self._case, model=replace(self._case.model, outputs=names))
        artifact = Artifact("with probes", content_key(self._key, names), {}, lambda: self._path)
        loadable = make_loadable(case, artifact, probe)
        loadable = replace(loadable, spec=replace(loadable.spec, compile_cache=None))
        inputs = probe.workspace.sample_file(case.samples[0])
        outputs = self._path.with_name("outputs.npz")
        loadable.evaluate([(inputs, outputs)], probe.workspace.limits)
        found = read_tensors(outputs)
        return {name: np.asarray(found[copy]) for copy, name in added.items()}


def _cast(source: str, result: str, element: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], f"{result}/Cast", to=element)
