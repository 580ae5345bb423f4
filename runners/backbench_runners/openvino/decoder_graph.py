"""Changes a decoder's graph before it is compiled, as optimum-intel and openvino-genai do."""

from typing import Any

import numpy as np
import openvino as ov
import openvino.opset13 as ops
from openvino.passes import MakeStateful, Manager

from backbench_runners.generation.layout import CacheTensor, DecoderLayout
from backbench_runners.openvino import work
from backbench_runners.openvino.kernels import reshape
from backbench_runners.openvino.state import size_for_first_step
from backbench_runners.protocol import Settings, Shapes

FIRST_ROW = "backbench/first_row_of_logits"
"""An added input: the first position to get logits, which is -1 for only the last."""
BEAM = "backbench/beam_idx"
"""An added input, which is always [0]."""
_SAME_FOR_EACH_ROW = ("Add", "Subtract", "Multiply", "Divide", "Tanh", "Convert", "Identity")


def adapt(model: Any, layout: DecoderLayout) -> Settings:
    """Make the caches the model's state, and skip the prompt's unused logits, where possible.

    Return what was done, in words for the case's settings.
    """
    shape_dummies(model)
    caches = "handed from request to request" if layout.caches else "the model's own state"
    # A merged decoder's If, and the encoder's keys and values, need caches that are inputs.
    can_be_stateful = bool(layout.caches) and not layout.cache_branch
    can_be_stateful &= all(c.past and c.present and not c.is_of_encoder for c in layout.caches)
    if can_be_stateful:
        _make_stateful(model, layout.caches)
        caches = "made the model's state at load"
    if (head := _head_input(model, layout)) is not None:
        _keep_rows(head, _add_input(model, FIRST_ROW, [1], np.int64))
    model.validate_nodes_and_infer_types()
    is_last = head is not None or layout.logits_to_keep
    return {"caches": caches, "prompt_logits": "last position" if is_last else "as exported"}


def shape_dummies(model: Any) -> None:
    """Give a merged decoder's dummy outputs the rank of the encoder's keys and values.

    They are empty constants, which OpenVINO reads as scalars. It then refuses to compile the If.
    """
    for op in (op for op in model.get_ops() if op.get_type_name() == "If"):
        later, first = op.get_then_body().get_results(), op.get_else_body().get_results()
        for port, dummy, real in zip(op.outputs(), later, first, strict=False):
            is_cache = any(name.startswith("present") for name in port.get_names())
            shape = real.get_input_partial_shape(0)
            if is_cache and work.constant(dummy.input_value(0)) is not None and shape.rank == 4:
                sizes = [axis.get_length() if axis.is_static else 1 for axis in shape]
                zeros = ops.constant(np.zeros(sizes), real.get_element_type())
                dummy.input(0).replace_source_output(zeros.output(0))
    model.validate_nodes_and_infer_types()


def variable_id(cache: CacheTensor) -> str:
    """Give the name that OpenVINO's MakeStateful gives to a cache's variable."""
    return f"{cache.past}{cache.present}"


def one_step(source: Any, layout: DecoderLayout, shapes: Shapes) -> Any:
    """Give a decoder's graph with the fixed shapes of one step, to count its work."""
    past = _past_tokens(layout, shapes)
    if layout.logits_to_keep:
        count = source.input(layout.logits_to_keep)
        _replace(count, ops.constant(1, count.get_element_type()))
    if layout.cache_branch:  # the other branch's shapes would not agree
        flag = source.input(layout.cache_branch)
        _replace(flag, ops.constant(np.array([past > 0]), flag.get_element_type()))
    if (head := _head_input(source, layout)) is not None:
        _keep_rows(head, ops.constant(np.array([-1])))
    reshape(source, shapes, shapes)
    if past and source.get_variables():
        return _with_filled_variables(source, past)
    size_for_first_step(source)
    return source


def _past_tokens(layout: DecoderLayout, shapes: Shapes) -> int:
    """Count the tokens before a step. If no shape tells, a step of one token follows another."""
    new = shapes[layout.tokens][1]
    for cache in layout.caches:
        if not cache.is_of_encoder:
            return shapes[cache.past][cache.length_axis] if cache.past else 0
    return shapes[layout.mask][1] - new if layout.mask else int(new == 1)


def _with_filled_variables(model: Any, past: int) -> Any:
    """Turn the variables into inputs. What computes their initial values then drops out."""
    inputs = model.get_parameters()
    for op in model.get_ordered_ops():
        is_read = op.get_type_name() == "ReadValue" and op.inputs()
        if is_read and (initial := work.static_shape(op.input_value(0))) is not None:
            inputs.append(ops.parameter([size or past for size in initial], op.get_element_type()))
            _replace(op.output(0), inputs[-1])
    step = ov.Model(model.get_results(), inputs)
    step.validate_nodes_and_infer_types()
    return step


def _make_stateful(model: Any, caches: list[CacheTensor]) -> None:
    # OpenVINO appends to a cache in place only if a Gather of beams leads to a fused attention.
    # Before any other attention, that Gather would be one more copy of the cache in each step.
    has_attention = any(op.get_type_name() == "ScaledDotProductAttention" for op in model.get_ops())
    if has_attention and all(cache.empty_shape[0] == 1 for cache in caches):
        beam = _add_input(model, BEAM, [-1], np.int32)
        for past in (model.input(cache.past) for cache in caches):
            readers = past.get_target_inputs()
            gathered = ops.gather(past, beam, 0)
            for reader in readers:
                reader.replace_source_output(gathered.output(0))
    manager = Manager()
    manager.register_pass(MakeStateful({cache.past: cache.present for cache in caches}))
    manager.run_passes(model)
    empty_shapes = {variable_id(cache): cache.empty_shape for cache in caches}
    for op in model.get_ops():
        if op.get_type_name() == "ReadValue" and op.get_variable_id() in empty_shapes:
            shape = ops.constant(np.array(empty_shapes[op.get_variable_id()]))
            op.set_arguments([ops.broadcast(ops.constant(0, op.get_element_type()), shape)])


def _head_input(model: Any, layout: DecoderLayout) -> Any:
    """Find where the hidden states enter the last product, if its rows can be dropped safely.

    They can if nothing but the logits depends on the product, and nothing after it mixes rows.
    """
    if layout.logits_to_keep:
        return None
    flowing = {op.get_name() for op in work.live(model)}

    def has_one_use(op: Any) -> bool:
        return len(op.outputs()) == 1 and len(op.output(0).get_target_inputs()) == 1

    def is_the_same_for_each_row(port: Any) -> bool:
        shape = work.static_shape(port)
        is_one_row = shape is not None and all(size == 1 for size in shape[:-1])
        return is_one_row and port.get_node().get_name() not in flowing

    op = model.output(layout.logits).get_node().input_value(0).get_node()
    while op.get_type_name() in _SAME_FOR_EACH_ROW and has_one_use(op):
        varying = [port for port in op.input_values() if not is_the_same_for_each_row(port)]
        if len(varying) != 1:
            return None
        op = varying[0].get_node()
    if op.get_type_name() != "MatMul" or not has_one_use(op) or op.get_attributes()["transpose_a"]:
        return None
    states, weights = op.input_values()
    ranks = [port.get_partial_shape().rank for port in (states, weights)]
    if ranks != [3, 2] or weights.get_node().get_name() in flowing:
        return None
    before = states.get_node()
    if before.get_type_name() != "FakeQuantize":
        return op.input(0)
    # The product is in int8 only if it directly follows its FakeQuantize.
    is_movable = all(map(is_the_same_for_each_row, before.input_values()[1:]))
    return before.input(0) if is_movable and has_one_use(before) else None


def _keep_rows(reader: Any, first_row: Any) -> None:
    end, one = ops.constant(np.array([np.iinfo(np.int32).max])), ops.constant(np.array([1]))
    rows = ops.slice(reader.get_source_output(), first_row, end, step=one, axes=one)
    reader.replace_source_output(rows.output(0))


def _add_input(model: Any, name: str, shape: list[int], dtype: type) -> Any:
    parameter = ops.parameter(shape, dtype, name=name)
    parameter.output(0).set_names({name})
    model.add_parameters([parameter])
    return parameter


def _replace(port: Any, node: Any) -> None:
    for reader in port.get_target_inputs():
        reader.replace_source_output(node.output(0))
