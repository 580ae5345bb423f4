"""Runs single nodes of a graph in float, on ONNX Runtime."""

import functools
import json
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime as ort
from onnx import helper

from backbench_runners.npu.nodes import Node

_HEAVY = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul", "Softmax")


class Cpu:
    """Runs single nodes on ONNX Runtime. Weights are inputs, so similar nodes share a session."""

    def __init__(self, model: onnx.ModelProto, folder: Path, threads: int) -> None:
        self._opsets = [helper.make_opsetid(o.domain, o.version) for o in model.opset_import]
        self._ir_version, self._folder, self._threads = max(model.ir_version, 4), folder, threads
        self._by_node: dict[tuple[object, ...], Any] = {}
        self._by_content: dict[bytes, Any] = {}

    def run(self, node: Node, values: Mapping[str, Any]) -> list[Any]:
        """Return one result for each of the node's outputs that has a name."""
        feeds = [values[name] for name in node.reads]
        facts = ("dtype", "shape") if _needs_shapes(node.op) else ("dtype",)
        key = (node, *(getattr(value, fact, None) for value in feeds for fact in facts))
        if key not in self._by_node:
            self._by_node[key] = self._open(node, feeds)
        session, names = self._by_node[key]
        return list(session.run(None, dict(zip(names, feeds, strict=True))))

    def profile(self, node: Node, values: Mapping[str, Any]) -> list[dict[str, Any]]:
        """Run a node once more, and return the profiler's events."""
        feeds = [values[name] for name in node.reads]
        content, names = self._model(node, feeds)
        with tempfile.TemporaryDirectory() as folder:
            session = self._session(node, content, folder)
            session.run(None, dict(zip(names, feeds, strict=True)))
            return list(json.loads(Path(session.end_profiling()).read_bytes(), strict=False))

    def _open(self, node: Node, feeds: list[Any]) -> tuple[Any, list[str]]:
        content, names = self._model(node, feeds)
        if content not in self._by_content:
            self._by_content[content] = self._session(node, content)
        return self._by_content[content], names

    def _model(self, node: Node, feeds: list[Any]) -> tuple[bytes, list[str]]:
        """Return a model of the node alone, and the names of its inputs."""
        proto = onnx.NodeProto()
        proto.CopyFrom(node.proto)
        proto.name = proto.doc_string = ""
        names = {name: name for name in (*node.reads, *node.outputs)}
        if not node.has_bodies:
            names = {name: name and f"t{index}" for index, name in enumerate(names)}
        proto.input[:] = [names.get(name, "") for name in node.inputs]
        proto.output[:] = [names[name] for name in node.outputs]
        read = [names[name] for name in node.reads]
        outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output if name]
        inputs = [_declare(*pair, _needs_shapes(node.op)) for pair in zip(read, feeds, strict=True)]
        graph = helper.make_graph([proto], "node", inputs, outputs)
        model = helper.make_model(graph, ir_version=self._ir_version, opset_imports=self._opsets)
        return model.SerializeToString(), read

    def _session(self, node: Node, content: bytes, profile_folder: str | None = None) -> Any:
        options = ort.SessionOptions()
        options.log_severity_level = 4
        options.intra_op_num_threads = self._threads if node.op in _HEAVY else 1
        options.enable_cpu_mem_arena = options.enable_mem_pattern = False
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
        options.add_session_config_entry(
            "session.model_external_initializers_file_folder_path", str(self._folder)
        )
        if profile_folder:
            options.enable_profiling = True
            options.profile_file_prefix = str(Path(profile_folder, "profile"))
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")  # it hides shapes
        return ort.InferenceSession(content, options, providers=["CPUExecutionProvider"])


@functools.cache
def _needs_shapes(op: str) -> bool:
    """Tell whether the runtime may expand an operator in a way that depends on its shapes."""
    schema: Any = onnx.defs.has(op) and onnx.defs.get_schema(op)
    return op == "Scan" or bool(schema and schema.has_context_dependent_function)


def _declare(name: str, value: Any, with_shape: bool) -> onnx.ValueInfoProto:
    if isinstance(value, list):
        element = helper.np_dtype_to_tensor_dtype(value[0].dtype if value else np.dtype("float32"))
        return helper.make_tensor_sequence_value_info(name, element, None)
    element = helper.np_dtype_to_tensor_dtype(value.dtype)
    return helper.make_tensor_value_info(name, element, value.shape if with_shape else None)
