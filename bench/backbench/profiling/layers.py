"""Each layer's output in a case's precision, beside its output in fp32."""

import dataclasses
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from backbench.errors import CaseError
from backbench.measure.entrant import Entrant
from backbench.measure.loadable import make_loadable
from backbench.measure.prepare import Artifact
from backbench.measure.worker import RUNNER_SERVICE, Worker
from backbench.models import weights
from backbench.models.cache import content_key
from backbench.models.convert import editing
from backbench.models.nodes import Graph, Node
from backbench.profiling import faults
from backbench.profiling.faults import Seen
from backbench.profiling.kinds import kind_of
from backbench.profiling.records import Errors
from backbench.scenario.cases import Case
from backbench.scenario.schema import TargetOptions
from backbench.store.records import CaseRecord
from backbench_runners.service import read_tensors

_REFERENCE = "onnxruntime:cpu"
_PASS_ELEMENTS = 2**27  # a model is run again for each 512 MiB of its layers' outputs
_ROUNDED = {"fp16": TensorProto.FLOAT16, "bf16": TensorProto.BFLOAT16}


def find(one: Entrant, record: CaseRecord) -> Errors:
    """Raises CaseError."""
    bench, case = one.bench, one.case
    source = one.plan.model if case.model.is_native else case.model
    if source.format != "onnx" or source.stored_precision != "fp32":
        raise CaseError("unsupported", "it needs an ONNX model in fp32")
    graph = source.graph(case.point.shapes)
    assert graph
    plain = replace(case, target=_REFERENCE, precision="fp32", model=source, dynamic=False)
    plain = replace(plain, options=TargetOptions())
    original = bench.preparer.source(source)
    with tempfile.TemporaryDirectory(dir=bench.scratch) as scratch:
        reference, reduced = _Probed(one, plain, original, scratch), None
        ran = record.row.latency_ms is not None or record.row.reason_code == "nan"
        if ran and not record.emulation and not case.model.is_native:
            artifact = bench.artifact(one.plan, case)
            if artifact.make().suffix.casefold() == ".onnx":
                reduced = _Probed(one, case, artifact, scratch)
        if simulated := not reduced and case.precision in _ROUNDED:
            reduced = _Probed(one, plain, original, scratch)
            reduced.round_to(_ROUNDED[case.precision], graph.floats)
        seen = []
        for nodes in _batches(graph):
            names = [node.outputs[0] for node in nodes]
            want, got = reference.outputs(names), reduced.outputs(names) if reduced else {}
            seen += [Seen.of(n, want[n.outputs[0]], got.get(n.outputs[0])) for n in nodes]
    if record.emulation:
        audited = {node.node: node for node in record.emulation.nodes}
        seen = [
            replace(
                s, cosine=node.accumulated_cosine, sqnr_db=node.accumulated_sqnr_db, finite=True
            )
            if (node := audited.get(s.node.name))
            else s
            for s in seen
        ]
    return faults.judge(seen, graph, case.precision, record.row.min_cosine, simulated)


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


class _Probed:
    """A copy of a model, whose layers can be made its outputs."""

    def __init__(self, one: Entrant, case: Case, artifact: Artifact, scratch: str) -> None:
        self._one, self._case, self._key = one, case, artifact.key
        self._path = Path(tempfile.mkdtemp(dir=scratch), "model.onnx")
        source = artifact.make()
        self._model = editing.load(source)
        weights.ModelWriter(self._path).save(self._model, source.parent)

    def round_to(self, element: int, floats: frozenset[str]) -> None:
        """Weights stay as they are, and so does the arithmetic within a node."""
        self._model, nodes = editing.load(self._path, 13), []
        for node in self._model.graph.node:
            nodes.append(node)
            for at, name in enumerate(node.output):
                if name in floats and node.op_type != "Constant":
                    node.output[at] = f"{name}/exact"
                    nodes.append(_cast(f"{name}/exact", f"{name}/rounded", element))
                    nodes.append(_cast(f"{name}/rounded", name, TensorProto.FLOAT))
        editing.replace(self._model.graph.node, nodes)

    def outputs(self, tensors: list[str]) -> dict[str, NDArray[Any]]:
        model = onnx.ModelProto()
        model.CopyFrom(self._model)
        made = {name for node in model.graph.node for name in node.output}
        probes = {f"{name}/probe": name for name in tensors if name in made}
        if not probes:
            return {}
        for probe, name in probes.items():
            model.graph.node.append(_cast(name, probe, TensorProto.FLOAT))
            model.graph.output.append(helper.make_tensor_value_info(probe, TensorProto.FLOAT, None))
        self._path.write_bytes(model.SerializeToString())

        bench, outputs = self._one.bench, self._path.with_name("outputs.npz")
        names = tuple(value.name for value in model.graph.output)
        case = replace(self._case, model=replace(self._case.model, outputs=names))
        probed = Artifact("with probes", content_key(self._key, names), {}, lambda: self._path)
        spec = make_loadable(bench, self._one.plan, case, probed).spec
        backend = bench.probe.backend(case.target)
        bench.activity(f"comparing the layers of {self._one.case.id}")
        with Worker(RUNNER_SERVICE, bench.limits, backend.python) as worker:
            worker.call("open", runner=backend.runner)
            worker.call("load", spec=dataclasses.asdict(replace(spec, compile_cache=None)))
            inputs = bench.preparer.sample_file(self._one.contest.samples[0])
            worker.call("infer", inputs=inputs, outputs=outputs)
        found = read_tensors(str(outputs))
        return {name: np.asarray(found[probe]) for probe, name in probes.items()}


def _cast(source: str, result: str, element: int) -> onnx.NodeProto:
    return helper.make_node("Cast", [source], [result], f"{result}/Cast", to=element)
