"""Tells how a model is stored, by following each constant to the operator that uses it.

A constant's type alone says too little: uint8 may be a weight, an index or a mask. The reader of
each format walks its graph in order, and tells a `WeightTracer` what each operator does.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from backbench.precisions import QUANTIZED, with_weights

_FLOATS = ("fp32", "fp16", "bf16")
_WIDE = ("fp64", "int32", "int64", "bool", "string", "unknown")
_LEAST_SHARE = 0.05
"""The share of the weights that a type must hold to give the model its name."""
_LEAST_ELEMENTS = 1024
"""Up to this size, a narrow constant that no product reads is an argument and no weight."""


@dataclass(frozen=True, kw_only=True)
class Storage:
    precision: str = "fp32"
    """What the graph computes in: a float type, or one of `precisions.QUANTIZED`."""
    weights: str = "fp32"
    """The type that its weights are stored in, without regard to the sign."""
    is_default: bool = False
    """Whether the format stores float weights so unless told otherwise. Its cases keep `fp32`."""
    has_float_products: bool = False
    """Whether it has products with weights, and those are floats, whatever its tables are."""
    has_narrow_arithmetic: bool = False
    """Whether any part of it, however small, asks for 16-bit floats or for integer products."""
    accuracy_levels: Mapping[str, int | None] = field(default_factory=dict)
    """Each MatMulNBits node's `accuracy_level`. The key "" stands for those with no usable name."""
    in_place_caches: tuple[str, ...] = ()
    """The inputs of keys or values to which an operator can append in their own buffer."""

    @property
    def is_past_quantizing(self) -> bool:
        """Whether a conversion to int8 would find its weights quantized already."""
        return is_quantized(self.weights) and not self.has_float_products

    @property
    def is_plain(self) -> bool:
        """Whether both the weights and the arithmetic are fp32."""
        return self.precision == self.weights == "fp32"

    @property
    def label(self) -> str:
        """The precision that describes the file as a whole."""
        if self.precision in QUANTIZED or self.weights == self.precision:
            return self.precision
        return with_weights(self.weights) if self.weights != "fp32" else self.precision


@dataclass(frozen=True, kw_only=True)
class Constant:
    """A stored tensor, or a value that follows from one."""

    key: Hashable
    size: int
    stored: str
    """The type that the file holds it in, or rounds it to."""
    current: str
    """The type that it has been converted to so far."""
    is_mask: Callable[[], bool] = lambda: False
    """Says whether it holds only zeros and ones."""
    is_scaled: bool = False


@dataclass(frozen=True)
class Rows:
    """The rows that an input picks from a table of narrow integers."""

    table: Constant


@dataclass(frozen=True)
class Quantized:
    """An activation that has been quantized."""

    precision: str


Value = Constant | Rows | Quantized | None
"""None is any other value that depends on the inputs."""


@dataclass(frozen=True)
class _Use:
    weight: Constant
    in_product: bool
    activations: str | None = None


def is_quantized(type_name: str) -> bool:
    return type_name not in _FLOATS and type_name not in _WIDE


class WeightTracer:
    """Each method takes an operator's operands, and returns what is known of its result."""

    def __init__(self) -> None:
        self._uses: dict[Hashable, _Use] = {}
        self._weightless: Counter[str] = Counter()

    def cast(self, value: Value, to: str) -> Value:
        if isinstance(value, Rows):
            return Rows(replace(value.table, current=to))
        return replace(value, current=to) if isinstance(value, Constant) else value

    def quantize(self, value: Value, to: str, is_dynamic: bool = False) -> Value:
        if isinstance(value, Constant):
            return replace(value, stored=to, current=to, is_mask=lambda: False)
        if is_dynamic:
            return Quantized("int8-dynamic")
        return Quantized(to if to in QUANTIZED else "int8")

    def dequantize(self, value: Value, to: str, source_type: str = "int8") -> Value:
        if isinstance(value, Constant):
            return replace(value, current=to, is_scaled=True, is_mask=lambda: False)
        if isinstance(value, Rows):
            self._use(replace(value.table, current=to, is_scaled=True, is_mask=lambda: False))
            return None
        return value or self.quantize(value, source_type)

    def gather(self, table: Value, indices: Value) -> Value:
        if not isinstance(table, Constant):
            return table
        if isinstance(indices, Constant):
            if is_quantized(indices.stored) and indices.size > table.size:
                return replace(indices, stored="palettized", current=table.current)
            return table
        if table.current not in _FLOATS and is_quantized(table.stored):
            return Rows(table)
        self._use(table)
        return None

    def scale(self, operands: Sequence[Value]) -> Value:
        """Follow a product or a quotient of elements, which is how weights are decompressed."""
        for one in operands:
            if isinstance(one, Rows) and one.table.current in _FLOATS:
                self._use(replace(one.table, is_scaled=True))
        result = self.other([None if isinstance(one, Rows) else one for one in operands])
        return replace(result, is_scaled=True) if isinstance(result, Constant) else result

    def shift(self, operands: Sequence[Value]) -> Value:
        """Follow a sum or a difference, which may take off a zero point."""
        first = operands[0] if operands else None
        return first if isinstance(first, Rows) else self.other(operands)

    def unpack(self, operands: Sequence[Value]) -> Value:
        """Follow a bitwise operator, which takes one of two values from each byte."""
        result = self.other(operands)
        if isinstance(result, Constant) and result.stored == "int8":
            return replace(result, stored="int4", size=2 * result.size)
        return result

    def product(self, operands: Sequence[Value], activations: str | None = None) -> None:
        """Note a convolution or a matrix product. An integer operator names its `activations`."""
        found = [one.precision for one in operands if isinstance(one, Quantized)]
        quantized = found[0] if found else activations
        tensors = [one.table if isinstance(one, Rows) else one for one in operands]
        constants = [one for one in tensors if isinstance(one, Constant)]
        largest = max((one.size for one in constants), default=0)
        # Scales, zero points and biases are far smaller than the weights that they go with.
        weights = [one for one in constants if one.size > max(largest // 8, 1)]
        for weight in weights:
            self._use(weight, True, quantized)
        if quantized and not weights and (activations or len(found) > 1):
            self._weightless[quantized] += 1

    def other(self, operands: Sequence[Value]) -> Value:
        """Follow any other operator. One that reads only constants gives a constant."""
        constants = [one for one in operands if isinstance(one, Constant)]
        if constants and len(constants) == len(operands):
            # Block scales may have been expanded to the size of the weights.
            return max(constants, key=lambda one: (one.size, is_quantized(one.stored)))
        for constant in constants:
            self._use(constant)
        return None

    def _use(
        self, weight: Constant, in_product: bool = False, quantized: str | None = None
    ) -> None:
        if weight.stored in _WIDE:
            return
        if is_quantized(weight.stored):
            if not (in_product or weight.is_scaled) or weight.is_mask():
                return
        else:
            quantized = None
        known = self._uses.get(weight.key)
        if not known or (in_product, bool(quantized)) > (known.in_product, bool(known.activations)):
            self._uses[weight.key] = _Use(weight, in_product, quantized)

    def storage(self, input_types: Iterable[str] = ()) -> Storage:
        """Sum up the model. Where it has no products, its inputs tell what it computes in."""
        every = list(self._uses.values())
        products = [use for use in every if use.in_product]
        counted = [use for use in every if use.in_product or use.weight.size > _LEAST_ELEMENTS]
        precision = _main_kind(products, lambda use: use.activations)
        if not products and self._weightless:
            precision = self._weightless.most_common(1)[0][0]
        types = (
            *_current_types(products),
            *(name for name, _ in Counter(input_types).most_common()),
            *_current_types(counted),
        )
        computed = next((name for name in types if name in _FLOATS), "fp32")
        # Embedding tables can outweigh the products, so each pool is judged apart.
        kinds = (
            _main_kind(pool, choose)
            for choose in (_quantized_type, _half_type)
            for pool in (products, counted)
        )
        weights = next(filter(None, kinds), "fp32" if counted else computed)
        return Storage(
            precision=precision or computed,
            weights=weights,
            has_float_products=bool(products) and not _main_kind(products, _quantized_type),
        )


def _current_types(uses: Sequence[_Use]) -> list[str]:
    """List the types that the weights are used in, the commonest first."""
    sizes = Counter[str]()
    for use in uses:
        sizes[use.weight.current] += use.weight.size
    return [name for name, _ in sizes.most_common()]


def _quantized_type(use: _Use) -> str | None:
    return use.weight.stored if is_quantized(use.weight.stored) else None


def _half_type(use: _Use) -> str | None:
    return use.weight.stored if use.weight.stored in ("fp16", "bf16") else None


def _main_kind(uses: Sequence[_Use], kind_of: Callable[[_Use], str | None]) -> str | None:
    """Return the commonest kind, if the weights that have any kind are not a negligible part."""
    sizes = Counter[str]()
    for use in uses:
        if kind := kind_of(use):
            sizes[kind] += use.weight.size
    if not sizes or sizes.total() < _LEAST_SHARE * sum(use.weight.size for use in uses):
        return None
    return sizes.most_common(1)[0][0]
