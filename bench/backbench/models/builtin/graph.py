"""Builds ONNX graphs whose seeded weights are only generated when the model is saved."""

import hashlib
import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from backbench.models.weights import ModelWriter, refer

_OPSETS = [helper.make_opsetid("", 17)]
_HEADER = {"ir_version": 8, "opset_imports": _OPSETS, "producer_name": "backbench"}


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    values: Callable[[], NDArray[np.float32]] = field(compare=False)


def seeded(name: str, shape: tuple[int, ...], std: float, mean: float = 0.0) -> Weight:
    """Draw uniform weights that depend on the name alone.

    They come from PCG64's raw bits, the one stream that NumPy promises never to change.
    """

    def values() -> NDArray[np.float32]:
        count = math.prod(shape)
        seed = int.from_bytes(hashlib.sha256(name.encode()).digest()[:8], "little")
        words = np.random.PCG64(seed).random_raw(-(-count // 4)).astype("<u8", copy=False)
        array = words.view("<i2")[:count].astype(np.float32)
        array *= np.float32(std * math.sqrt(3) / 32768)
        array += np.float32(mean)
        return array.reshape(shape)

    return Weight(name, shape, values)


def dense(name: str, fan_in: int, fan_out: int) -> Weight:
    return seeded(f"{name}/weight", (fan_in, fan_out), fan_in**-0.5)


def bias(name: str, *shape: int) -> Weight:
    return seeded(f"{name}/bias", shape, 0.02)


def gain(name: str, *shape: int) -> Weight:
    return seeded(f"{name}/weight", shape, 0.05, mean=1.0)


Operand = str | Weight | float


class Builder:
    """Builds a graph with the node names of PyTorch's exporter: `/scope/Op`, `/scope/Op_1`.

    Weights are the initializers. Every other constant is a Constant node, so that the
    initializers add up to the parameter count.
    """

    def __init__(self, name: str) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._weights: dict[str, Weight] = {}
        self._used: Counter[str] = Counter()
        self.config: dict[str, Any] = {}
        """What a checkpoint of this model would state in its config.json."""

    def input(self, name: str, element: int, shape: Sequence[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(
        self,
        name: str,
        shape: Sequence[int | str],
        element: int = TensorProto.FLOAT,
        is_first: bool = False,
    ) -> None:
        """Make the last node's result a model output: the last one so far, or else the first."""
        self._graph.node[-1].output[0] = name
        value = helper.make_tensor_value_info(name, element, shape)
        self._graph.output.insert(0 if is_first else len(self._graph.output), value)

    def op(self, scope: str, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        operands = [self._operand(scope, operand) for operand in inputs]
        stem = f"{scope}/{op_type}"
        name = f"{stem}_{self._used[stem]}" if self._used[stem] else stem
        self._used[stem] += 1
        result = f"{name}_output_0"
        self._graph.node.append(helper.make_node(op_type, operands, [result], name, **attributes))
        return result

    def split(self, scope: str, x: str, parts: int, axis: int) -> list[str]:
        self.op(scope, "Split", x, axis=axis)
        node = self._graph.node[-1]
        node.output.extend(f"{node.name}_output_{index}" for index in range(1, parts))
        return list(node.output)

    def constant(self, scope: str, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        return self.op(scope, "Constant", value=numpy_helper.from_array(np.asarray(value, dtype)))

    def ints(self, scope: str, *values: int) -> str:
        return self.constant(scope, values, np.int64)

    def reshape(self, scope: str, x: str, *shape: int) -> str:
        return self.op(scope, "Reshape", x, self.ints(scope, *shape))

    def transpose(self, scope: str, x: str, *perm: int) -> str:
        return self.op(scope, "Transpose", x, perm=perm)

    def linear(self, scope: str, x: str, fan_in: int, fan_out: int) -> str:
        product = self.op(scope, "MatMul", x, dense(scope, fan_in, fan_out))
        return self.op(scope, "Add", product, bias(scope, fan_out))

    def silu(self, scope: str, x: str) -> str:
        return self.op(scope, "Mul", x, self.op(scope, "Sigmoid", x))

    def attend(self, scope: str, q: str, keys: str, v: str, scale: float, offsets: str = "") -> str:
        """Compute softmax(q @ keys * scale + offsets) @ v."""
        scores = self.op(scope, "MatMul", q, keys)
        if scale != 1:
            scores = self.op(scope, "Mul", scores, scale)
        if offsets:
            scores = self.op(scope, "Add", scores, offsets)
        return self.op(scope, "MatMul", self.op(scope, "Softmax", scores, axis=-1), v)

    def outline(self) -> onnx.ModelProto:
        """Return the model with the weights' shapes but not their values."""
        model = helper.make_model(self._graph, **_HEADER)
        for weight in self._weights.values():
            tensor = TensorProto(name=weight.name, data_type=TensorProto.FLOAT, dims=weight.shape)
            refer(tensor, 0, 4 * math.prod(weight.shape))
            model.graph.initializer.append(tensor)
        return model

    def save(self, path: Path) -> None:
        model, writer = helper.make_model(self._graph, **_HEADER), ModelWriter(path)
        for weight in self._weights.values():
            model.graph.initializer.append(writer.tensor(weight.name, weight.values()))
        writer.save(model, path.parent)

    def _operand(self, scope: str, operand: Operand) -> str:
        if isinstance(operand, Weight):
            self._weights[operand.name] = operand
            return operand.name
        return operand if isinstance(operand, str) else self.constant(scope, operand)
