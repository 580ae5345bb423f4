"""Names the precision of an operation in an ML program, from its type and its weights."""

from collections import Counter

from backbench.backends.coreml.mil_program import Operation, Program, Value
from backbench.precisions import with_weights

FLOATS: dict[str | None, str] = {"float16": "fp16", "float32": "fp32"}
_LINEAR = (
    "constexpr_affine_dequantize",
    "constexpr_blockwise_shift_scale",
    "constexpr_sparse_blockwise_shift_scale",
)
_MOVES = ("cast", "transpose", "reshape", "expand_dims", "squeeze", "identity")
_DATA = ("quantized_data", "data", "nonzero_data", "source_val", "x")
_WEIGHTED_OPS = ("conv", "conv_transpose", "linear", "matmul", "gather")
_MOST_STEPS = 8


def precision(op: Operation, program: Program) -> str | None:
    computed, sources = FLOATS.get(op.results[0].dtype), program.sources(op)
    if op.is_constant:
        return computed
    # Many programs compress their biases too, which says nothing of the weights.
    operands = [source for key, source in sources.items() if not key.startswith("bias")]
    stored = next(filter(None, (_weight_type(source, program) for source in operands)), None)
    if not stored or stored == computed:
        return computed
    is_quantized = any(source.type == "dequantize" for source in operands)
    return "int8" if is_quantized and stored == "int8" else with_weights(stored)


def palette(op: Operation, program: Program) -> str | None:
    """Name the width of the palette that holds an operation's weights, such as `palette4`."""
    stored = (_weight_type(source, program) or "" for source in _operands(op, program))
    return next((name for name in stored if name.startswith("palette")), None)


def stored_weights(program: Program) -> str | None:
    """Name the type in which most of the weights of a program's products and tables are stored."""
    sizes = Counter[str]()
    users = (op for op in program.operations if op.type in _WEIGHTED_OPS)
    sources = {one.results[0].name: one for op in users for one in _operands(op, program)}
    for source in sources.values():
        plain = FLOATS.get(source.results[0].dtype) if source.is_constant else None
        if stored := _weight_type(source, program) or plain:
            sizes[stored] += source.results[0].size
    return max(sizes, key=sizes.__getitem__, default=None)


def _operands(op: Operation, program: Program) -> list[Operation]:
    sources = program.sources(op)
    return [source for key, source in sources.items() if key.startswith(("x", "y", "weight"))]


def has_weights(op: Operation, program: Program) -> bool:
    operands = _operands(op, program)
    return any(source.is_constant or _weight_type(source, program) for source in operands)


def _weight_type(op: Operation, program: Program) -> str | None:
    """Find the type of the compressed weights that an operation yields, if it yields any."""
    for _ in range(_MOST_STEPS):
        sources = program.sources(op)
        for one in op, *(sources.values() if op.is_constant else ()):
            if "lut" in one.type:
                return _palette_type(one, program)
        if op.type in _LINEAR or op.type == "constexpr_cast":
            return _narrow_type([*op.inline, *(source.results[0] for source in sources.values())])
        if op.type not in _MOVES and op.type != "constexpr_sparse_to_dense":
            return None
        data = next((sources[key] for key in _DATA if key in sources), None)
        if not data:
            return None
        op = data
    return None


def _palette_type(op: Operation, program: Program) -> str:
    """Tell a palette's width from its table, whose entries lie on the last axis but one, if any."""
    parts = [*op.inline, *(source.results[0] for source in program.sources(op).values())]
    for shape in (part.static_shape for part in parts if part.dtype in FLOATS):
        if shape:
            return f"palette{(shape[-2:][0] - 1).bit_length()}"
    return "palettized"


def _narrow_type(parts: list[Value]) -> str | None:
    """Name the type of the data among the parts, which also hold scales, offsets and masks."""
    types = {(part.dtype or "").removeprefix("u") for part in parts}
    return next((name for name in ("int4", "int8") if name in types), None) or (
        "fp16" if "float16" in types else None
    )
