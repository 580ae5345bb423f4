"""Reads the precision, work and time of the layers that OpenVINO compiled a model to."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from typing import Any

import openvino as ov

from backbench_runners.macs import only_moves, times
from backbench_runners.openvino import work
from backbench_runners.openvino.dynamic import INTEGER_WEIGHTS, ProductTrials
from backbench_runners.protocol import OPEN_SIZE, Kernel, Shapes, Tensors
from backbench_runners.replies import replayable

LayerFacts = dict[str, Any]
"""What the compiled graph says of a layer, and the types of its inputs and outputs."""

_FLOATS = {"f32": "fp32", "f16": "fp16", "bf16": "bf16"}
PRECISIONS = _FLOATS | {"i8": "int8", "u8": "int8"}

_MATRIX_LAYERS = (
    *("convolution", "fullyconnected", "matmul", "gemm", "attention"),
    *("mlp", "projection", "rnn", "lstm", "gru"),
)
_DEQUANTIZES = ("Convert", "Subtract", "Multiply", "Reshape", "Transpose")
_FUSION_REACH = 4
NO_WORK = ("Input", "Output", "Parameter", "Result", "Const", "Constant")
_NO_KERNEL = (*NO_WORK, "Convert", "Reorder", "ShapeOf", *work.HAS_BODY)


def reshape(model: Any, low: Shapes, high: Shapes) -> None:
    shapes = {}
    for index, port in enumerate(model.inputs):
        if not port.get_names():  # IR version 10 names its layers, not its tensors
            port.get_tensor().set_names({port.get_node().get_friendly_name()})
        name = next(name for name in low if name in port.get_names())
        # With an upper bound, OpenVINO sets aside the memory for it.
        ends = zip(low[name], high[name], strict=True)
        axes = [ov.Dimension(a, -1 if b == OPEN_SIZE else b) for a, b in ends]
        shapes[index] = ov.PartialShape(axes)
    model.reshape(shapes)


@dataclass(frozen=True)
class KernelReader:
    """Lists the kernels of one compiled model."""

    device: str
    hint: str | None
    """The precision in which the compiled model says that it computes floats."""
    compile: Callable[[Any], Any]
    """Compiles another model in the same way."""
    trials: ProductTrials | None = None
    """It is given if the model was compiled with dynamic quantization."""

    def kernels(self, source: Any, runtime: Any, inputs: Tensors) -> list[Kernel]:
        """List the kernels. `source` has static shapes, and so gives the work."""

        def evaluate(port: Any) -> Any:
            found = work.constant(port)
            return self._computed(port, source, inputs) if found is None else found

        found = list(self._arithmetic(source, runtime, 1, work.constant))
        # Running a part of the model is costly, and tells nothing if there is only one precision.
        if len({kernel.precision for kernel in found}) > 1 and None in (k.runs for k in found):
            found = list(self._arithmetic(source, runtime, 1, evaluate))
        if found:
            return found
        layers = (op for op in runtime.get_ordered_ops() if _kind(op) not in _NO_KERNEL)
        moved = filter(None, (_light_precision(_facts(layer), self.device) for layer in layers))
        # A model without floats has only integers and flags, which no precision changes.
        precisions = list(moved) or ["fp32"]
        return [Kernel(device=self.device, precision=own, macs=0) for own in precisions]

    def dynamic_layers(self, source: Any, runtime: Any) -> set[str]:
        """Name the layers that quantize their activations, although their kernels say float."""
        if not self.trials:
            return set()
        layers = [layer for layer in runtime.get_ordered_ops() if _is_matrix_layer(layer)]
        by_origin = {name: one.get_friendly_name() for one in layers for name in _origins(one)}
        products = filter(self.trials.quantizes, work.live(source))
        found = {_fused_into(product, by_origin) for product in products}
        # Within a model, a fusion may have made the CPU decompress a layer's weights at load.
        packed = (one for one in layers if self.device != "cpu" or _has_integer_weights(one))
        return {name for layer in packed if (name := layer.get_friendly_name()) in found}

    def _arithmetic(
        self, source: Any, runtime: Any, runs: int | None, evaluate: work.Evaluate
    ) -> Iterator[Kernel]:
        dynamic = self.dynamic_layers(source, runtime) if runtime else set()
        matrix, light = _by_origin(runtime, self.device, dynamic) if runtime else ({}, {})
        chained = _fused_with_integers(runtime) if runtime else set()
        for op in work.live(source):
            if op.get_type_name() in work.HAS_BODY:
                for body, own in work.bodies(op, evaluate):
                    compiled = self._compiled_body(body)
                    yield from self._arithmetic(body, compiled, times(own, runs), work.constant)
                continue
            if runs == 0:
                continue
            if (macs := work.macs(op)) != 0:
                fused = self._by_operands(op) if op.get_friendly_name() in chained else None
                precision = fused or _fused_into(op, matrix) or self._unseen(op)
                yield Kernel(device=self.device, precision=precision, macs=macs, runs=runs)
            elif _has_floats(op) and not only_moves(op.get_type_name()):
                # One that no layer names was fused or removed, unless it is in a body.
                precision = light.get(op.get_friendly_name()) if runtime else self._unseen(op)
                if precision:
                    size = work.elements(op)
                    yield Kernel(
                        device=self.device, precision=precision, macs=0, elements=size, runs=runs
                    )

    def _by_operands(self, op: Any) -> str | None:
        """Give the precision of a product with weights, in fused code that has integer operands."""
        weights = _before_dequantizing(op.input_value(1))
        if weights.get_type_name() != "Constant":
            return None
        if weights.get_element_type().is_real():
            return self.hint
        return "int8" if _reads_quantized(op) else None

    def _compiled_body(self, body: Any) -> Any:
        """Compile a body by itself if the hint leaves a doubt. The model's graph hides bodies."""
        if self.hint == "fp32" and not self.trials:
            return None
        try:
            return self.compile(body.clone()).get_runtime_model()
        except RuntimeError:
            return None

    def _unseen(self, op: Any) -> str | None:
        """Give the precision of an operation that no layer shows, if only one is possible."""
        if self.trials and self.trials.quantizes(op):
            return None
        return "fp32" if self.hint == "fp32" and not _reads_quantized(op) else None

    def _computed(self, port: Any, source: Any, inputs: Tensors) -> Any:
        """Run the part of a model that decides on a branch, or on the trips of a loop."""
        try:
            part = ov.Model([port.get_node()], source.get_parameters())
            feeds = [inputs[next(n for n in inputs if n in p.get_names())] for p in source.inputs]
            return self.compile(part)(feeds)[port.get_index()].item()
        except (RuntimeError, ValueError):
            return None


def step_precision(layer: Any, device: str) -> str | None:
    """Give a layer's precision for a profile. That of a loop or a branch is hidden."""
    if _kind(layer) in work.HAS_BODY:
        return None
    facts = _facts(layer)
    return _layer_precision(facts, device) or _stated_precision(facts, device)


def _by_origin(
    runtime: Any, device: str, dynamic: Collection[str]
) -> tuple[dict[str, str], dict[str, str]]:
    """Give the source's operations the precisions of their layers: of matrix ones, and of all."""
    matrix: dict[str, str] = {}
    every: dict[str, str] = {}
    for layer in runtime.get_ordered_ops():
        if _kind(layer) in _NO_KERNEL or not (precision := _layer_precision(_facts(layer), device)):
            continue
        is_dynamic = layer.get_friendly_name() in dynamic
        names = dict.fromkeys(_origins(layer), "int8" if is_dynamic else precision)
        every |= names
        if _is_matrix_layer(layer):
            matrix |= names
        elif _kind(layer).lower() == "subgraph":  # fused code, which may hold an attention
            matrix = names | matrix
    return matrix, every | matrix


def _fused_with_integers(runtime: Any) -> set[str]:
    """Name the operations in fused code that has 8-bit operands.

    With AVX-512, a chain of small products becomes one layer, which states one type for all.
    """
    fused = (layer for layer in runtime.get_ordered_ops() if _kind(layer).lower() == "subgraph")
    return {name for layer in fused if "i8" in _facts(layer)["inputs"] for name in _origins(layer)}


def _origins(layer: Any) -> list[str]:
    origins = layer.get_rt_info()["originalLayersNames"].astype(str).split(",")
    if _is_matrix_layer(layer):  # a quantized one may bear only the name of its scaling
        origins += [name.removesuffix("/DequantizationMultiply") for name in origins]
        # If it gives a model's output, a scaling that is not fused takes its name, as on Arm.
        origins += [name.removesuffix("_original") for name in origins]
    return [layer.get_friendly_name(), *origins]


def _has_integer_weights(layer: Any) -> bool:
    weights = layer.input_values()[1:2]
    return any(port.get_element_type().get_type_name() in INTEGER_WEIGHTS for port in weights)


def _kind(layer: Any) -> str:
    return str(layer.get_rt_info()["layerType"].astype(str))


def _is_matrix_layer(layer: Any) -> bool:
    return any(word in _kind(layer).lower() for word in _MATRIX_LAYERS)


def _facts(layer: Any) -> LayerFacts:
    info = layer.get_rt_info()
    names = ("layerType", "primitiveType", "runtimePrecision")
    return {name: info[name].astype(str) for name in names} | {
        "inputs": [port.get_element_type().get_type_name() for port in layer.input_values()],
        "outputs": [port.get_element_type().get_type_name() for port in layer.outputs()],
    }


@replayable("openvino layer precision")
def _layer_precision(layer: LayerFacts, device: str) -> str | None:
    kind, inputs = layer["layerType"].lower(), layer["inputs"]
    if any(word in kind for word in _MATRIX_LAYERS):
        return _stated_precision(layer, device)
    # Flags, masks and images are bytes too. A quantized product has two operands of them.
    if kind == "subgraph" and "i8" in inputs and len(inputs) > 1:
        return _stated_precision(layer, device)
    return _light_precision(layer, device)


def _stated_precision(layer: LayerFacts, device: str) -> str | None:
    # runtimePrecision is the narrowest input's, which may be that of compressed weights.
    # The kernel's name, such as brgemm_avx512_f32, ends with the type that it computes in.
    # On a GPU two underscores set the type off: in bfyx_f16, f16 is a block of 16 features.
    suffix = layer["primitiveType"].lower().rpartition("_" if device == "cpu" else "__")[2]
    return PRECISIONS.get(suffix) or PRECISIONS.get(layer["runtimePrecision"])


def _light_precision(layer: LayerFacts, device: str) -> str | None:
    """Give the float type of a layer without matrix work, or None if it has no floats."""
    if (stated := _stated_precision(layer, device)) in _FLOATS.values():
        return stated
    return next(filter(None, map(_FLOATS.get, (*layer["outputs"], *layer["inputs"]))), None)


def _has_floats(op: Any) -> bool:
    ports = (*op.input_values()[:1], *op.outputs())
    return any(port.get_element_type().is_real() for port in ports)


def _reads_quantized(op: Any) -> bool:
    sources = map(_before_dequantizing, op.input_values()[:1])
    return any(source.get_type_name() == "FakeQuantize" for source in sources)


def _before_dequantizing(port: Any) -> Any:
    node = port.get_node()
    while node.get_type_name() in _DEQUANTIZES:
        node = node.input_value(0).get_node()
    return node


def _fused_into(op: Any, by_origin: dict[str, str]) -> str | None:
    """Find an operation's layer, which may bear only the name of a later part, such as a bias."""
    frontier = [op]
    for _ in range(_FUSION_REACH):
        for node in frontier:
            if node.get_friendly_name() in by_origin:
                return by_origin[node.get_friendly_name()]
        ports = (port for node in frontier if node.outputs() for port in _readers(node))
        frontier = [port.get_node() for port in ports if work.macs(port.get_node()) == 0]
    return None


def _readers(node: Any) -> Any:
    return node.output(0).get_target_inputs()
