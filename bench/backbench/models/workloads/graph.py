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

OPSET = 17
IR_VERSION = 8


@dataclass(frozen=True)
class Weight:
    name: str
    shape: tuple[int, ...]
    values: Callable[[], NDArray[np.float32]] = field(compare=False)


def seeded(name: str, shape: tuple[int, ...], std: float, mean: float = 0.0) -> Weight:
    """Uniform weights that depend on the name alone.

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


def bias(name: str, size: int) -> Weight:
    return seeded(f"{name}/bias", (size,), 0.02)


def gain(name: str, size: int) -> Weight:
    return seeded(f"{name}/weight", (size,), 0.05, mean=1.0)


def reshaped(weight: Weight, *shape: int) -> Weight:
    return Weight(weight.name, shape, lambda: weight.values().reshape(shape))


Operand = str | Weight | float


class Graph:
    """Nodes are named as PyTorch's exporter names them: `/scope/Op`, `/scope/Op_1`, ...

    Weights are the initializers. Every other constant is a Constant node, so that the
    initializers add up to the parameter count.
    """

    def __init__(self, name: str) -> None:
        self._graph = onnx.GraphProto(name=name)
        self._weights: dict[str, Weight] = {}
        self._used: Counter[str] = Counter()

    def input(self, name: str, element: int, shape: Sequence[int | str]) -> str:
        self._graph.input.append(helper.make_tensor_value_info(name, element, shape))
        return name

    def output(self, name: str, shape: Sequence[int | str]) -> None:
        """Make the last node's result a model output."""
        self._graph.node[-1].output[0] = name
        self._graph.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, shape))

    def op(self, scope: str, op_type: str, *inputs: Operand, **attributes: Any) -> str:
        return self._node(scope, op_type, inputs, 1, attributes)[0]

    def split(self, scope: str, x: str, parts: int, axis: int) -> list[str]:
        return self._node(scope, "Split", [x], parts, {"axis": axis})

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

    def outline(self) -> onnx.ModelProto:
        """The model with the weights' shapes but not their values."""
        model = self._without_weights()
        for weight in self._weights.values():
            tensor = model.graph.initializer.add(
                name=weight.name, data_type=TensorProto.FLOAT, dims=weight.shape
            )
            refer(tensor, 0, 4 * math.prod(weight.shape))
        return model

    def save(self, path: Path) -> None:
        model, writer = self._without_weights(), ModelWriter(path)
        for weight in self._weights.values():
            model.graph.initializer.append(writer.tensor(weight.name, weight.values()))
        writer.save(model, path.parent)

    def _without_weights(self) -> onnx.ModelProto:
        opsets = [helper.make_opsetid("", OPSET)]
        return helper.make_model(
            self._graph, ir_version=IR_VERSION, opset_imports=opsets, producer_name="backbench"
        )

    def _node(
        self,
        scope: str,
        op_type: str,
        inputs: Sequence[Operand],
        outputs: int,
        attributes: dict[str, Any],
    ) -> list[str]:
        operands = [self._operand(scope, operand) for operand in inputs]
        stem = f"{scope}/{op_type}"
        name = f"{stem}_{self._used[stem]}" if self._used[stem] else stem
        self._used[stem] += 1
        results = [f"{name}_output_{index}" for index in range(outputs)]
        self._graph.node.append(helper.make_node(op_type, operands, results, name, **attributes))
        return results

    def _operand(self, scope: str, operand: Operand) -> str:
        if isinstance(operand, Weight):
            self._weights[operand.name] = operand
            return operand.name
        return operand if isinstance(operand, str) else self.constant(scope, operand)
