"""A model as an NPU's compiler sees it: folded, and ready to run in float, node by node."""

import dataclasses
import functools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import external_data_helper, helper, numpy_helper

from backbench_runners.npu.cpu import Cpu
from backbench_runners.npu.nodes import Node, nodes_of

Values = dict[str, Any]
READS_SHAPE = ("Shape", "Size")
_RANDOM = ("Random", "Bernoulli", "Multinomial")
_FUSES_A_CLIP = ("Add", "Conv", "ConvTranspose", "Gemm", "MatMul")


class FoldedGraph:
    """A model's nodes, with its constants and batch norms folded."""

    def __init__(self, path: Path, threads: int) -> None:
        model = onnx.load_model(path, format="protobuf", load_external_data=False)
        self._folder = path.parent
        self._constants: Values = {t.name: self._load(t) for t in model.graph.initializer}
        scalars = [tensor for tensor in model.graph.initializer if math.prod(tensor.dims) == 1]
        del model.graph.initializer[:]
        model.graph.initializer.extend(scalars)  # which may decide on loops and branches
        model = onnx.ModelProto.FromString(model.SerializeToString())  # frees the weights' copy
        own_opsets = (o.version for o in model.opset_import if o.domain in ("", "ai.onnx"))
        self.opset: int = max(own_opsets, default=1)
        self.cpu = Cpu(model, self._folder, threads)
        self.inputs = [v.name for v in model.graph.input if v.name not in self._constants]
        self.outputs = [value.name for value in model.graph.output]
        nodes = nodes_of(model, lambda tensor: _loaded(self._load(tensor)))
        self.op_types = {node.proto.op_type.casefold() for node in nodes}
        self.nodes = [node for node in nodes if not self._fold_constant(node)]
        self._fold_batch_norms()
        self.prepared: dict[tuple[object, ...], tuple[object, object]] = {}
        """Weights and tables, by node and purpose, which the graph's programs share."""
        self.readers: dict[str, list[Node]] = defaultdict(list)
        for node in self.nodes:
            for name in node.reads if node.op not in READS_SHAPE else ():
                self.readers[name].append(node)
        self.producers = {name: node for node in self.nodes for name in node.outputs}

        self.data = set(self.inputs)
        """The tensors that depend on the inputs' values, and not on their shapes alone."""
        for node in self.nodes:
            reads_data = node.op not in READS_SHAPE and self.data.intersection(node.reads)
            if reads_data or node.op.startswith(_RANDOM):
                self.data.update(filter(None, node.outputs))

        last_use = {name: node for node in self.nodes for name in (*node.outputs, *node.reads)}
        self.expiring: dict[Node, list[str]] = {node: [] for node in self.nodes}
        for name, node in last_use.items():
            if name and name not in self.outputs and not self.is_constant(name):
                self.expiring[node].append(name)

    def is_constant(self, name: str) -> bool:
        return name in self._constants

    def value(self, name: str, values: Mapping[str, Any] | None = None) -> Any:
        """Return a tensor's value. External weights are mapped each time, to save memory."""
        if name not in self._constants:
            assert values is not None
            return values[name]
        return _loaded(self._constants[name])

    def run_node(self, node: Node, values: Mapping[str, Any]) -> Values:
        """Run one node in float, as the model defines it."""
        results = self.cpu.run(node, {name: self.value(name, values) for name in node.reads})
        return dict(zip(filter(None, node.outputs), results, strict=True))

    def trace(self, inputs: Values) -> Iterator[tuple[Node, Values]]:
        """Run in float, and after each node yield the tensors that are alive."""
        values = dict(inputs)
        for node in self.nodes:
            values |= self.run_node(node, values)
            yield node, values
            for name in self.expiring[node]:
                del values[name]

    def run(self, inputs: Values) -> Values:
        """Run the whole model in float, and return its outputs."""
        values = dict(inputs)
        for _, values in self.trace(inputs):  # noqa: B007 - the last one has the outputs
            pass
        return {name: self.value(name, values) for name in self.outputs}

    def clip_bounds(self, node: Node) -> tuple[float, float] | None:
        """Return the bounds of a Relu, or of a Clip whose bounds are constants."""
        if node.op == "Relu":
            return 0.0, math.inf
        if node.op != "Clip" or not all(self.is_constant(n) for n in node.inputs[1:] if n):
            return None
        low, high = (
            self.value(node.input(index)).item() if node.input(index) else node.attribute(key, end)
            for index, key, end in ((1, "min", -math.inf), (2, "max", math.inf))
        )
        return low, high

    def as_kept(self, name: str, values: NDArray[Any]) -> NDArray[Any]:
        """Clip a sum as the Relu or Clip after it will, since NPUs fuse the two into one."""
        readers, producer = self.readers[name], self.producers.get(name)
        is_sum = producer and producer.op in _FUSES_A_CLIP
        if is_sum and len(readers) == 1 and name not in self.outputs:
            bounds = self.clip_bounds(readers[0])
            return np.asarray(values.clip(*bounds)) if bounds else values
        return values

    def _load(self, tensor: onnx.TensorProto) -> Any:
        if not external_data_helper.uses_external_data(tensor):
            return np.array(numpy_helper.to_array(tensor))
        where = external_data_helper.ExternalDataInfo(tensor)
        dtype = helper.tensor_dtype_to_np_dtype(tensor.data_type)
        if not math.prod(tensor.dims):
            return np.empty(tuple(tensor.dims), dtype)
        path, offset = self._folder / where.location, where.offset or 0
        return functools.partial(np.memmap, path, dtype, "c", offset, tuple(tensor.dims))

    def _fold_constant(self, node: Node) -> bool:
        if node.op.startswith(_RANDOM) or not all(map(self.is_constant, node.reads)):
            return False
        if node.op == "Constant" and (tensor := node.attribute("value")) is not None:
            self._constants[node.outputs[0]] = self._load(tensor)
        else:
            self._constants |= self.run_node(node, {})
        return True

    def batch_norm_terms(self, node: Node) -> tuple[NDArray[Any], NDArray[Any]] | None:
        """Return a batch norm's gain and shift per channel, if they are constants."""
        if len(node.outputs) > 1 or not all(map(self.is_constant, node.inputs[1:])):
            return None
        gain, shift, mean, variance = (self.value(n).astype(np.float64) for n in node.inputs[1:])
        gain = gain / np.sqrt(variance + node.attribute("epsilon", 1e-5))
        return gain, shift - mean * gain

    def _fold_batch_norms(self) -> None:
        convolutions = {node.outputs[0]: node for node in self.nodes if node.op == "Conv"}
        counts = Counter([name for node in self.nodes for name in node.reads] + self.outputs)
        replaced: dict[Node, Node | None] = {}
        for norm in (node for node in self.nodes if node.op == "BatchNormalization"):
            conv, terms = convolutions.get(norm.inputs[0]), self.batch_norm_terms(norm)
            if not conv or not terms or counts[norm.inputs[0]] > 1:
                continue
            if not all(self.is_constant(name) for name in conv.inputs[1:] if name):
                continue
            (gain, shift), weights = terms, self.value(conv.inputs[1])
            bias = self.value(conv.inputs[2]) if conv.input(2) else 0
            inputs = (conv.inputs[0], f"{conv.name}/folded weights", f"{conv.name}/folded bias")
            self._constants[inputs[1]] = (weights.T * gain).T.astype(weights.dtype, order="C")
            self._constants[inputs[2]] = (bias * gain + shift).astype(weights.dtype)
            folded = dataclasses.replace(conv, inputs=inputs, reads=inputs, outputs=norm.outputs)
            replaced |= {conv: folded, norm: None}
        self.nodes = list(filter(None, (replaced.get(node, node) for node in self.nodes)))


def _loaded(kept: Any) -> Any:
    return np.asarray(kept()) if callable(kept) else kept
