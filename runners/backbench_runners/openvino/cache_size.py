"""Finds the memory of the keys and values that a model keeps as its state.

A variable is read back in the type that the model declares, whatever type it is stored in. So the
variables give only the shapes, and the compiled model gives the types.
"""

import math
from typing import Any

from backbench_runners.openvino.state import CACHE_PROPERTIES

_FLOAT_BYTES = {"f32": 4, "f16": 2, "bf16": 2}
_SCALE_AND_ZERO_POINT_BYTES = 8
_GROUP_SIZES = ("KEY_CACHE_GROUP_SIZE", "VALUE_CACHE_GROUP_SIZE")


def state_bytes(compiled: Any, request: Any, readers: dict[str, str]) -> int | None:
    """Give the size of a request's variables, or None if the runtime hides how they are stored.

    `readers` has the name of the operation that reads each variable.
    """
    supported = compiled.get_property("SUPPORTED_PROPERTIES")
    pinned = {compiled.get_property(n).get_type_name() for n in CACHE_PROPERTIES if n in supported}
    if len(pinned) > 1:  # a layer states only one type for its keys and its values
        return None
    if compiled.get_property("EXECUTION_DEVICES") != ["CPU"]:
        # A GPU keeps its variables in the type that it computes in, unless it compresses them.
        hint = compiled.get_property("INFERENCE_PRECISION_HINT").get_type_name()
        types = {"": hint if pinned <= {hint} else None}
    else:
        types = _types_on_cpu(compiled.get_runtime_model())
    groups = {int(compiled.get_property(name)) for name in _GROUP_SIZES if name in supported}
    is_uniform, sizes = len(set(types.values())) == 1, []
    for variable in request.query_state():
        kind = next(iter(types.values())) if is_uniform else types.get(readers[variable.name])
        sizes.append(_bytes(list(variable.state.shape), kind, groups))
    return None if None in sizes else sum(filter(None, sizes))


def _bytes(shape: list[int], kind: str | None, groups: set[int]) -> int | None:
    values = math.prod(shape)
    if kind in _FLOAT_BYTES:
        return values * _FLOAT_BYTES[kind]
    if kind != "u8" or groups != {0}:
        return None
    # With a group size of 0, each token's key or value in a head is one group.
    return values + math.prod(shape[:-1]) * _SCALE_AND_ZERO_POINT_BYTES


def _types_on_cpu(runtime: Any) -> dict[str, str | None]:
    """Give the stored type by the name of each layer that reads a variable."""
    types = {}
    for layer in runtime.get_ordered_ops():
        if _fact(layer, "layerType") != "MemoryInput":
            continue
        readers = (port.get_node() for port in layer.output(0).get_target_inputs())
        # An attention that also gives out the longer cache has taken it over, in its own type.
        owners = [one for one in readers if _is_attention(one) and len(one.outputs()) > 1]
        own = layer.get_output_element_type(0).get_type_name()
        types[layer.get_friendly_name()] = _fact(owners[0], "kv_cache_precision") if owners else own
    return types


def _is_attention(layer: Any) -> bool:
    return "Attention" in (_fact(layer, "layerType") or "")


def _fact(layer: Any, name: str) -> str | None:
    facts = layer.get_rt_info()
    return str(facts[name].astype(str)) if name in facts else None
