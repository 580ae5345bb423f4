"""Reads an IR, to run it or to inspect it. OpenVINO only infers its shapes."""

import functools
import math
from collections import Counter
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from backbench.backends.openvino import storage
from backbench.backends.openvino.flow import flow_of
from backbench.backends.openvino.ir import Ir, Layer
from backbench.errors import BackbenchError
from backbench.files import check_file
from backbench.models.controls import with_controls
from backbench.models.model import Graph, Model, ModelFile, Node, unusable_input
from backbench.parser_limits import LimitError
from backbench.records.inspection import Inspection, dtype_name, giga
from backbench.tensors import ModelInput
from backbench.wording import tally
from backbench_runners.macs import total_macs
from backbench_runners.protocol import Shapes

_NOT_WEIGHTS = ("int32", "int64", "uint32", "uint64", "bool")  # shapes, axes and masks
_TRACE_LINES = ("Exception from", "Check ")  # where in its own code OpenVINO failed


def inspect(path: Path) -> Inspection:
    """Describe an IR from its XML alone, even if that is cut off."""
    ir, notes = Ir(path), []
    if not (complete := ir.cut_off_at is None):
        notes.append(f"It is cut off at line {ir.cut_off_at}, after {len(ir.layers)} whole layers.")
    if not (has_bin := path.with_suffix(".bin").is_file()):
        notes.append(f"Its weights, {path.with_suffix('.bin').name}, are not beside it.")
    stored = _count_weights(ir)
    return Inspection(
        format="openvino",
        is_model=True,
        why_not_runnable="a whole IR, with its .bin beside it" if notes else None,
        complete=complete,
        inputs=[layer.parameter() for layer in ir.of_type("Parameter")],
        outputs=[ir.result(layer) for layer in ir.of_type("Result")],
        ops=tally(layer.type for layer in ir.layers),
        parameters=stored.total() if complete else None,
        precision=storage.find(ir, path.with_suffix(".bin")).label if complete else None,
        weight_precisions=dict(stored.most_common()),
        gmacs=giga(total_macs(map(Layer.macs, ir.layers))) if complete else None,
        details={"name": ir.name, "version": ir.version, "has_bin": has_bin},
        notes=notes,
    )


def _count_weights(ir: Ir) -> Counter[str]:
    stored = Counter[str]()
    for layer in ir.layers:
        dtype = dtype_name(layer.data.get("element_type", "unknown"))
        if layer.type == "Const" and dtype not in _NOT_WEIGHTS:
            stored[dtype] += sum(math.prod(t.static_shape or ()) for t in layer.outputs.values())
    return stored


def read(file: ModelFile) -> Model:
    path, binary = file.path, file.path.with_suffix(".bin")
    if file.download:
        file.download(binary.name)
    files = (path, binary) if binary.exists() else (path,)
    check_file(files[-1], "the model's weights", 0)
    try:
        ir = Ir(path)
        ends = [int(c.data["offset"]) + int(c.data["size"]) for c in ir.of_type("Const")]
        if ir.cut_off_at or max(ends, default=0) > sum(f.stat().st_size for f in files[1:]):
            raise _unreadable(path, "it or its weights are cut off")
        results = ir.of_type("Result")
        outputs = [ir.tensor_name(ir.source(result, 0), result.output_names) for result in results]
        inputs = tuple(_input(layer, ir, file) for layer in ir.of_type("Parameter"))
    except LimitError:
        raise
    except (BackbenchError, LookupError, TypeError, ValueError) as error:
        _load(path)  # If OpenVINO refuses the file too, its reason is the one to give.
        if isinstance(error, BackbenchError):
            raise
        raise _unreadable(path, repr(error)) from error
    parameters = {p.id: one.name for p, one in zip(ir.of_type("Parameter"), inputs, strict=True)}
    random, stored = ir.random_layers(), storage.find(ir, binary)
    random_outputs = (n for n, result in zip(outputs, results, strict=True) if result.id in random)
    return replace(
        file.blank_model(files),
        parameters=_count_weights(ir).total(),
        stored_precision=stored.precision,
        storage=stored,
        inputs=with_controls(inputs, functools.partial(flow_of, path, parameters)),
        outputs=tuple(outputs),
        random_outputs=frozenset(random_outputs),
        graph=functools.partial(_graph, path, outputs),
    )


def _unreadable(path: Path, cause: str) -> BackbenchError:
    return BackbenchError(f"{path}: not a readable OpenVINO IR: {cause}")


def _input(layer: Layer, ir: Ir, file: ModelFile) -> ModelInput:
    (port,) = ((layer.id, output) for output in layer.outputs)
    tensor = layer.parameter().replace(name=ir.tensor_name(port))
    if (kind := layer.data.get("element_type")) in ("bf16", "string", "dynamic"):
        raise unusable_input(file.source, tensor.name, kind)
    rows = min(ir.table_sizes(port, file.path.with_suffix(".bin")), default=None)
    dtype = "float32" if (ir.version, kind) == (10, "f16") else tensor.dtype  # as OpenVINO reads it
    # Exporters keep the input `beam_idx` even where no variable is reordered by it.
    is_beam = ir.indexes_state(port) or (tensor.name == "beam_idx" and not rows)
    return ModelInput(tensor.name, np.dtype(dtype), tensor.axes, rows, indexes_state=is_beam)


def _load(path: Path) -> Any:
    try:
        import openvino as ov
    except ImportError as error:
        raise BackbenchError(f"{path}: reading an IR needs `pip install openvino`") from error
    try:
        return ov.Core().read_model(path)
    except RuntimeError as error:
        lines = filter(str.strip, str(error).splitlines())
        cause = " ".join(line for line in lines if not line.startswith(_TRACE_LINES))
        if not path.with_suffix(".bin").exists():
            cause = f"its weights, {path.with_suffix('.bin').name}, are missing ({cause})"
        raise _unreadable(path, cause) from error


def _graph(path: Path, output_names: list[str], shapes: Shapes) -> Graph | None:
    model = _load(path)
    from backbench_runners.openvino.kernels import reshape
    from backbench_runners.openvino.state import size_for_first_step
    from backbench_runners.openvino.work import macs

    def tensor(port: Any) -> str:
        return f"{port.get_node().get_name()}:{port.get_index()}"

    try:
        reshape(model, shapes, shapes)
    except RuntimeError:  # the case itself will fail, with OpenVINO's reason
        return None
    size_for_first_step(model)
    ops = model.get_ordered_ops()
    nodes = [
        Node(
            name=op.get_friendly_name(),
            op_type=op.get_type_name(),
            inputs=list(map(tensor, op.input_values())),
            outputs=list(map(tensor, op.outputs())),
            macs=macs(op),
        )
        for op in ops
        if op.get_type_name() not in ("Constant", "Parameter", "Result")
    ]
    static = (port for op in ops for port in op.outputs() if port.get_partial_shape().is_static)
    elements = {tensor(port): math.prod(port.get_shape()) for port in static}
    outputs = zip(output_names, model.outputs, strict=True)
    fixed = {name: tuple(port.get_shape()) for name, port in outputs if tensor(port) in elements}
    inputs = frozenset(map(tensor, model.inputs))
    return Graph(nodes, inputs, elements, fixed_outputs=frozenset(fixed), output_shapes=fixed)
