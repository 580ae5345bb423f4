"""What an operator's name, in any runtime's spelling, says about its work."""

import re

from backbench.profiling.records import Kind

_MATRIX = re.compile(r"conv(?!ert)|matmul|gemm|fullyconnected|attention|einsum|lstm|gru|rnn", re.I)
_CAST = re.compile(r"(^|/)(cast|convert)|quantize|/smoothed", re.I)
_LAYOUT = re.compile(
    r"reorder|reformat|transpose|permute|shuffle|reshape|flatten|squeeze|expand_dims|memcpy|identity",
    re.I,
)
# Among the light nodes of a fused kernel, these name it best, the first most.
_TELLING = (
    "softmax",
    "norm|mvn",
    "erf|gelu|tanh|sigmoid|swish|exp$",
    "reduce|pool",
    "gather|resize",
)


def kind_of(op_type: str) -> Kind:
    if _MATRIX.search(op_type):
        return "compute"
    return "cast" if _CAST.search(op_type) else "layout" if _LAYOUT.search(op_type) else "compute"


def is_quantizer(name: str) -> bool:
    """Whether it names one of the nodes that an int8 graph has in addition to its source's."""
    return name.endswith(("QuantizeLinear", "DequantizeLinear", "/smoothed/Mul"))


def telling(op_type: str) -> int:
    ranks = (at for at, words in enumerate(_TELLING) if re.search(words, op_type, re.I))
    return -next(ranks, len(_TELLING) + (kind_of(op_type) != "compute"))
