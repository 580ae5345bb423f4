"""Evaluates a saved Core ML package on any OS: Apple's value inference, and NumPy for its gaps."""

import itertools

import coremltools as ct
import numpy as np
from coremltools.converters.mil import Builder as mb
from coremltools.converters.mil.frontend.milproto.load import load
from coremltools.converters.mil.mil import Function, types
from numpy.lib.stride_tricks import sliding_window_view
from scipy.special import expit


def read_program(package):
    model = ct.models.MLModel(str(package), skip_model_load=True)
    spec = model.get_spec()
    return load(spec, spec.specificationVersion, model.weights_dir).functions["main"]


def evaluate(function, inputs, state=None):
    """Run a function. `state` holds the values that earlier calls wrote, by name."""
    values = {
        var: np.asarray(inputs[name], types.nptype_from_builtin(var.dtype))
        for name, var in function.inputs.items()
        if not types.is_state(var.sym_type)
    }
    for op in function.operations:
        if op.op_type == "coreml_update_state":
            values[op.outputs[0]] = state[op.state.name] = values[op.value]
            continue
        if op.op_type == "read_state":
            zeros = np.zeros(op.outputs[0].shape, np.float16)
            values[op.outputs[0]] = state.get(op.input.name, zeros)
            continue
        if op.op_type == "const":
            values[op.outputs[0]] = op.outputs[0].val
            continue
        if op.op_type.startswith("constexpr"):
            results = op.materialized_val_inference()
        else:
            arguments = {
                key: [values[v] for v in var] if isinstance(var, tuple | list) else values[var]
                for key, var in op.inputs.items()
            }
            own = _GAPS.get(op.op_type)
            results = own(**arguments) if own else _infer(op, arguments, function.opset_version)
        results = results if isinstance(results, tuple | list) else [results]
        for var, value in zip(op.outputs, results, strict=True):
            values[var] = np.asarray(value).astype(types.nptype_from_builtin(var.dtype))
    return {var.name: values[var] for var in function.outputs}


def _infer(op, arguments, opset):
    def constant(value):
        if isinstance(value, list):
            return [constant(item) for item in value]
        value = value[()] if isinstance(value, np.ndarray) and not value.ndim else value
        return bool(value) if isinstance(value, np.bool_) else value

    with Function({}, opset_version=opset):
        built = getattr(mb, op.op_type)(**{k: constant(v) for k, v in arguments.items()})
    found = [var.val for var in (built if isinstance(built, tuple | list) else [built])]
    if any(value is None for value in found):
        raise NotImplementedError(f"no value inference for {op.op_type}")
    return found


def _windows(x, kernel, strides, dilations, pad_type, pad, fill=0.0):
    axes, spans = (
        range(2, x.ndim),
        [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)],
    )
    amounts = np.reshape(pad, (-1, 2))
    if pad_type != "custom":
        amounts = np.zeros_like(amounts)
    if pad_type.startswith("same"):
        sizes = np.array(x.shape[2:])
        total = ((-(-sizes // strides) - 1) * strides + spans - sizes).clip(0)
        amounts = np.stack([total // 2, total - total // 2][:: -1 if "lower" in pad_type else 1], 1)
    padded = np.pad(x.astype(np.float32), [(0, 0), (0, 0), *amounts], constant_values=fill)
    steps = (slice(None, None, int(step)) for step in itertools.chain(strides, dilations))
    return sliding_window_view(padded, spans, tuple(axes))[(slice(None), slice(None), *steps)]


def _conv(x, weight, strides, pad_type, pad, dilations, groups, bias=0):
    windows, rank = _windows(x, weight.shape[2:], strides, dilations, pad_type, pad), x.ndim - 2
    over = [1, *range(-rank, 0)]
    parts = [
        np.tensordot(part, kernels.astype(np.float32), (over, over))
        for part, kernels in zip(
            np.split(windows, groups, 1), np.split(weight, groups), strict=True
        )
    ]
    return np.moveaxis(np.concatenate(parts, -1) + bias, -1, 1)


def _pool(reduce):
    def pool(x, kernel_sizes, strides, pad_type, pad, ceil_mode, exclude_padding_from_average=True):
        if ceil_mode:
            raise NotImplementedError("ceil_mode")
        fill, ones = np.nan if exclude_padding_from_average else 0, np.ones_like(strides)
        windows = _windows(x, kernel_sizes, strides, ones, pad_type, pad, fill)
        return reduce(windows, axis=tuple(range(x.ndim, windows.ndim)))

    return pool


def _per_channel(x, values):
    return np.reshape(values, (-1, *[1] * (x.ndim - 2))).astype(np.float32)


def _batch_norm(x, mean, variance, epsilon, gamma=1, beta=0):
    unit = (x - _per_channel(x, mean)) / np.sqrt(_per_channel(x, variance) + epsilon)
    return unit * _per_channel(x, gamma) + _per_channel(x, beta)


def _standardized(x, axes, epsilon):
    x, axes = x.astype(np.float32), tuple(axes)
    return (x - x.mean(axes, keepdims=True)) / np.sqrt(x.var(axes, keepdims=True) + epsilon)


def _instance_norm(x, epsilon, gamma=1, beta=0):
    unit = _standardized(x, range(2, x.ndim), epsilon)
    return unit * _per_channel(x, gamma) + _per_channel(x, beta)


def _upsample(x, scale_factor_height, scale_factor_width):
    return x.repeat(int(scale_factor_height), -2).repeat(int(scale_factor_width), -1)


def _wide(*tensors):
    """NumPy has no fast fp16 product, and hardware accumulates in more bits too."""
    return [t.astype(np.float32) if t.dtype == np.float16 else t for t in tensors]


def _matmul(x, y, transpose_x, transpose_y):
    x, y = _wide(x, y)
    return (x.swapaxes(-1, -2) if transpose_x else x) @ (y.swapaxes(-1, -2) if transpose_y else y)


_GAPS = {
    "conv": _conv,
    "max_pool": _pool(np.nanmax),
    "avg_pool": _pool(np.nanmean),
    "batch_norm": _batch_norm,
    "instance_norm": _instance_norm,
    "upsample_nearest_neighbor": _upsample,
    "silu": lambda x: x * expit(x.astype(np.float32)),
    "matmul": _matmul,
    "linear": lambda x, weight, bias=0: _matmul(x, weight, False, True) + bias,
}
