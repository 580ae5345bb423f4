"""The small models that the checks run, and their answers in NumPy and float64."""

import itertools
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray
from onnx import TensorProto

from backbench.models import builtin
from backbench.models.builtin.graph import Builder, Weight, bias, dense, seeded

DECODER = "builtin:decoder?width=64&depth=1&heads=2&kv_heads=2&vocab=128&context=64"
_SCOPE = "/conformance"
_SIDE, _ENDS, _HIDDEN_LAYERS = 32, 8, 4
_PRODUCTS = 3


@dataclass(frozen=True)
class Convolutions:
    """Six convolutions, with a residual connection around each pair of the inner four.

    The inputs, outputs and layers are the same at each width, so only the arithmetic grows.
    """

    width: int
    layers: ClassVar[int] = _HIDDEN_LAYERS + 2

    def graph(self) -> Builder:
        graph, shape = Builder("conformance"), [1, _ENDS, _SIDE, _SIDE]

        def convolve(x: str, weight: Weight) -> str:
            return graph.op(_SCOPE, "Conv", x, weight, kernel_shape=[3, 3], pads=[1] * 4)

        first, *hidden, last = self._weights()
        x = graph.op(_SCOPE, "Relu", convolve(graph.input("x", TensorProto.FLOAT, shape), first))
        for one, other in zip(hidden[::2], hidden[1::2], strict=True):
            branch = convolve(graph.op(_SCOPE, "Relu", convolve(x, one)), other)
            x = graph.op(_SCOPE, "Relu", graph.op(_SCOPE, "Add", branch, x))
        convolve(x, last)
        graph.output("y", shape)
        return graph

    def expected(self, x: NDArray[Any]) -> NDArray[np.float64]:
        first, *hidden, last = self._weights()
        y = np.maximum(_convolved(x[0].astype(np.float64), first), 0)
        for one, other in zip(hidden[::2], hidden[1::2], strict=True):
            y = np.maximum(_convolved(np.maximum(_convolved(y, one), 0), other) + y, 0)
        return np.expand_dims(_convolved(y, last), 0)

    def _weights(self) -> list[Weight]:
        sizes = [_ENDS, *[self.width] * (_HIDDEN_LAYERS + 1), _ENDS]
        return [
            seeded(f"{_SCOPE}/{index}/weight", (out, fan_in, 3, 3), (2 / 9 / fan_in) ** 0.5)
            for index, (fan_in, out) in enumerate(itertools.pairwise(sizes))
        ]


def _convolved(x: NDArray[np.float64], weight: Weight) -> NDArray[np.float64]:
    windows = sliding_window_view(np.pad(x, ((0, 0), (1, 1), (1, 1))), (3, 3), axis=(1, 2))
    return np.tensordot(weight.values(), windows, axes=((1, 2, 3), (0, 3, 4)))


@dataclass(frozen=True)
class Products:
    """Three dense layers, whose weights are large enough for every runtime to compress them."""

    width: int = 256
    rows: int | str = 32
    """A name makes the axis dynamic."""

    @property
    def weights_mib(self) -> float:
        return _PRODUCTS * self.width**2 * 4 / 2**20

    def graph(self) -> Builder:
        graph, shape = Builder("conformance"), [1, self.rows, self.width]
        x = graph.input("x", TensorProto.FLOAT, shape)
        for index in range(_PRODUCTS):
            x = graph.op(_SCOPE, "Relu", x) if index else x
            x = graph.linear(f"{_SCOPE}/{index}", x, self.width, self.width)
        graph.output("y", shape)
        return graph

    def expected(self, x: NDArray[Any]) -> NDArray[np.float64]:
        y = x.astype(np.float64)
        for index in range(_PRODUCTS):
            scope, y = f"{_SCOPE}/{index}", np.maximum(y, 0) if index else y
            y = y @ dense(scope, self.width, self.width).values() + bias(scope, self.width).values()
        return y


KnownModel = Convolutions | Products


def node_scopes() -> set[str]:
    """Give the first part of the models' node names, which look like absolute paths."""
    nodes = builtin.build(DECODER).outline().graph.node
    return {_SCOPE[1:], *(node.name.split("/")[1] for node in nodes)}
