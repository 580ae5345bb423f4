"""Runs a decoder through I/O binding, so that its keys and values never leave the runtime."""

from collections.abc import Collection
from time import perf_counter_ns
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray

from backbench_runners.generation.decoder import Decoder
from backbench_runners.generation.layout import CacheTensor, DecoderLayout
from backbench_runners.protocol import LoadSpec, Tensors, UnsupportedError

IN_PLACE_CACHES = "in_place_caches"
"""The key in `model_facts` of the inputs to which an operator can append in their own buffer."""
_MEMORIES = {"cuda": "cuda", "tensorrt": "cuda", "dml": "dml", "webgpu": "webgpu"}
_ALLOCATABLE = ("cpu", "cuda")  # the memories in which the Python API allocates without a session
_TYPES = {"float": "float32", "float16": "float16", "double": "float64"}
_TYPES |= {"int8": "int8", "uint8": "uint8"}


class BoundDecoder(Decoder):
    """Binds each step's `present` outputs as the next step's `past` inputs.

    Where the graph appends in place, both are one buffer that is bound once. The runtime's own
    objects are used without their Python wrappers, because a step has two tensors for each layer.
    """

    def __init__(
        self, session: Any, spec: LoadSpec, layout: DecoderLayout, most_tokens: int
    ) -> None:
        self._layout, self._caches = layout, layout.caches
        self._types = _cache_types(session, layout)
        memory = _MEMORIES.get(spec.device, "cpu"), int(spec.options.get("device_id", 0))
        self._device, self._host = _device(*memory), _device("cpu", 0)
        self._binding = session.io_binding()._iobinding
        self._run = session._sess.run_with_iobinding
        in_place: Collection[str] = spec.model_facts.get(IN_PLACE_CACHES, ())
        self._buffers = {
            at: self._allocate(cache, most_tokens, memory)
            for at, cache in enumerate(self._caches)
            if cache.past in in_place and memory[0] in _ALLOCATABLE and _grows(cache)
        }
        given = [at for at, cache in enumerate(self._caches) if cache.present]
        self._from_first_step = [at for at in given if at not in self._buffers]
        # After its first step, a merged decoder gives dummies for the encoder's keys and values.
        self._from_later_steps = [at for at in self._from_first_step if _grows(self._caches[at])]
        self.reset()

    def reset(self) -> None:
        self._release()
        for at, cache in enumerate(self._caches):
            if at in self._buffers:
                self._hold(at, self._buffers[at])
            elif cache.past:
                empty = np.zeros(cache.empty_shape, self._types[cache.past])
                self._hold(at, ort.OrtValue.ortvalue_from_numpy(empty)._ortvalue)
        self._choose_outputs(self._from_first_step)

    def step(self, inputs: Tensors) -> NDArray[Any]:
        binding, bound, values = self._binding, self._inputs, self._values
        for name, array in inputs.items():
            if bound.get(name) is not array:
                binding.bind_input(name, array)
        self._inputs = inputs  # the runtime reads these arrays in place
        start_ns = perf_counter_ns()
        self._run(binding, None)
        self.inference_ns += perf_counter_ns() - start_ns

        outputs, device = binding.get_outputs(), self._device
        self._logits = outputs[0]
        # An output that stayed bound would be written again, and must then keep its shape.
        binding.bind_output(self._layout.logits, self._host)
        for index, at, past, present in self._outputs:
            values[at] = value = outputs[index]
            binding.bind_output(present, device)
            if past:
                binding.bind_ortvalue_input(past, value)
        if not self._tokens and self._from_later_steps != self._from_first_step:
            self._choose_outputs(self._from_later_steps)
        self._tokens += inputs[self._layout.tokens].shape[1]
        logits: NDArray[Any] = self._logits.numpy()
        return logits

    def take_over(self, first: Decoder) -> None:
        assert isinstance(first, BoundDecoder)
        for at, value in first._values.items():
            self._hold(at, value)
        self._tokens = first._tokens
        self._buffers = {}  # the first decoder's tensors have no room for more tokens
        self._from_later_steps = [at for at, cache in enumerate(self._caches) if _grows(cache)]
        self._choose_outputs(self._from_later_steps)
        first._release()

    def cache_bytes(self) -> int | None:
        return sum(value.tensor_size_in_bytes() for value in self._values.values())

    def read_caches(self) -> Tensors:
        copies = {}
        for at, value in self._values.items():
            if name := (cache := self._caches[at]).past:
                whole = value.numpy()
                is_shared = value is self._buffers.get(at)
                filled = range(self._tokens if is_shared else whole.shape[cache.length_axis])
                copies[name] = whole.take(filled, cache.length_axis)
        return copies

    def _hold(self, at: int, value: Any) -> None:
        self._values[at] = value
        if past := self._caches[at].past:
            self._binding.bind_ortvalue_input(past, value)

    def _choose_outputs(self, fresh: list[int]) -> None:
        """Bind the logits, then the caches that the runtime allocates anew, then the buffers."""
        self._binding.clear_binding_outputs()
        self._binding.bind_output(self._layout.logits, self._host)
        self._outputs = []
        for index, at in enumerate(fresh, start=1):
            cache = self._caches[at]
            self._binding.bind_output(cache.present, self._device)
            self._outputs.append((index, at, cache.past, cache.present))
        for at, buffer in self._buffers.items():
            self._binding.bind_ortvalue_output(self._caches[at].present, buffer)

    def _release(self) -> None:
        self._binding.clear_binding_inputs()
        self._binding.clear_binding_outputs()
        self._inputs: Tensors = {}
        self._values: dict[int, Any] = {}
        self._logits: Any = None
        self._tokens = 0

    def _allocate(self, cache: CacheTensor, tokens: int, memory: tuple[str, int]) -> Any:
        shape = list(cache.empty_shape)
        shape[cache.length_axis] = tokens
        dtype = np.dtype(self._types[cache.past or ""]).type
        return ort.OrtValue.ortvalue_from_shape_and_type(shape, dtype, *memory)._ortvalue


def _grows(cache: CacheTensor) -> bool:
    return bool(cache.past and cache.present and not cache.is_of_encoder)


def _device(memory: str, index: int) -> Any:
    return ort.OrtDevice.make(memory, index)._get_c_device()


def _cache_types(session: Any, layout: DecoderLayout) -> dict[str, str]:
    """Take the types from the session, because a conversion may have changed the layout's."""
    declared = {port.name: port.type for port in (*session.get_inputs(), *session.get_outputs())}
    found = {}
    for name in (layout.logits, *(cache.past for cache in layout.caches if cache.past)):
        kind = declared[name].removeprefix("tensor(").removesuffix(")")
        if kind not in _TYPES:
            raise UnsupportedError(f"the decoder's {name!r} is {kind}, for which NumPy has no type")
        found[name] = _TYPES[kind]
    return found
