"""Runs a decoder whose keys and values stay in ONNX Runtime, in its provider's memory.

The runtime's own objects are used without their Python wrappers, because every step has two
tensors for each layer.
"""

from collections.abc import Iterable
from time import perf_counter_ns
from typing import Any

import numpy as np
import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime.capi._pybind_state import OrtValue, OrtValueVector

from backbench_runners.generation.decoder import Decoder
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.protocol import LoadSpec, Tensors, UnsupportedError

_MEMORIES = {"cuda": "cuda", "tensorrt": "cuda", "dml": "dml", "webgpu": "webgpu"}
_APPENDS_IN_PLACE = ("cpu", "cuda")
_TYPES = {"float": "float32", "double": "float64"} | {t: t for t in ("float16", "int8", "uint8")}


def open_decoder(session: Any, spec: LoadSpec, layout: DecoderLayout, most_tokens: int) -> Decoder:
    if appends_in_place(spec, layout):
        return InPlaceDecoder(session, spec, layout, most_tokens)
    return GrowingDecoder(session, spec, layout)


def appends_in_place(spec: LoadSpec, layout: DecoderLayout) -> bool:
    """Say whether each cache's input and output can be one buffer."""
    names = spec.model_facts.get("in_place_caches", ())
    is_possible = spec.device in _APPENDS_IN_PLACE and layout.takes_every_step
    return is_possible and all(c.past in names for c in layout.caches)


class GrowingDecoder(Decoder):
    """Feeds each step's `present` outputs, which the runtime allocates, to the next step.

    An I/O binding would do the same, but binding every tensor anew takes twice as long.
    """

    _grown: Any
    """A vector that starts with the decoder's own keys and values, in the layout's order."""

    def __init__(self, session: Any, spec: LoadSpec, layout: DecoderLayout) -> None:
        self._caches, self._logits_name = layout.caches, layout.logits
        self._types = _port_types(session, layout)
        self._run, self._options = session._sess.run_with_ortvaluevector, ort.RunOptions()
        self._device, self._host = _device(*_memory(spec)), _device("cpu", 0)
        self._own = [at for at, cache in enumerate(self._caches) if not cache.is_of_encoder]
        self._cross = [at for at, cache in enumerate(self._caches) if cache.is_of_encoder]
        self._pasts = [self._caches[at].past for at in (*self._own, *self._cross)]
        self._pasts = list(filter(None, self._pasts))
        # After its first step, a merged decoder gives dummies for the encoder's keys and values.
        self._first_outputs = self._outputs(range(len(self._caches)))
        self._later_outputs = self._outputs(self._own)
        self.reset()

    def reset(self) -> None:
        self._arrays = {
            at: np.zeros(cache.empty_shape, self._types[cache.past])
            for at, cache in enumerate(self._caches)
            if cache.past
        }
        self._hold(
            {at: OrtValue.ortvalue_from_numpy(one, self._host) for at, one in self._arrays.items()}
        )
        self._is_first = True

    def step(self, inputs: Tensors) -> NDArray[Any]:
        feeds, fetches = OrtValueVector(), OrtValueVector()
        feed = feeds.push_back
        for _, value in zip(self._own_held, self._grown, strict=False):
            feed(value)
        for value in self._kept.values():
            feed(value)
        for array in inputs.values():
            feed(OrtValue.ortvalue_from_numpy(array, self._host))
        feed_names = [*self._pasts, *inputs]
        names, devices = self._first_outputs if self._is_first else self._later_outputs
        start_ns = perf_counter_ns()
        self._run(self._options, feed_names, feeds, names, fetches, devices)
        self.inference_ns += perf_counter_ns() - start_ns
        if self._is_first:
            self._hold({at: fetches[at] for at in range(len(self._caches))})
            self._is_first = False
        else:
            self._grown = fetches
        self._logits = fetches[len(names) - 1]  # it owns the array's memory
        logits: NDArray[Any] = self._logits.numpy()
        return logits

    def take_over(self, first: Decoder) -> None:
        assert isinstance(first, GrowingDecoder)
        self._hold(first._held())
        self._is_first = False
        first._hold({})

    def cache_bytes(self) -> int | None:
        return sum(value.tensor_size_in_bytes() for value in self._held().values())

    def read_caches(self) -> Tensors:
        named = ((self._caches[at].past, value) for at, value in self._held().items())
        return {name: value.numpy().copy() for name, value in named if name}

    def _outputs(self, caches: Iterable[int]) -> tuple[list[str | None], list[Any]]:
        """Give the names to fetch, of which the logits are the last, and each one's memory."""
        names = [self._caches[at].present for at in caches]
        return [*names, self._logits_name], [*(self._device for _ in names), self._host]

    def _hold(self, values: dict[int, Any]) -> None:
        """Keep these tensors, given by their place in the layout, for the next step."""
        self._own_held = [at for at in self._own if at in values]
        self._kept = {at: values[at] for at in self._cross if at in values}
        self._grown = OrtValueVector()
        for at in self._own_held:
            self._grown.push_back(values[at])

    def _held(self) -> dict[int, Any]:
        return {at: self._grown[index] for index, at in enumerate(self._own_held)} | self._kept


class InPlaceDecoder(Decoder):
    """Binds each cache's input and output to one buffer, to which the graph appends."""

    def __init__(
        self, session: Any, spec: LoadSpec, layout: DecoderLayout, most_tokens: int
    ) -> None:
        self._layout, self._host = layout, _device("cpu", 0)
        self._binding = session.io_binding()._iobinding
        self._run = session._sess.run_with_iobinding
        self._binding.bind_output(layout.logits, self._host)
        self._buffers, types = [], _port_types(session, layout)
        for cache in layout.caches:
            shape = list(cache.empty_shape)
            shape[cache.length_axis] = most_tokens
            zeros = np.zeros(shape, types[cache.past or ""])
            self._buffers.append(buffer := ort.OrtValue.ortvalue_from_numpy(zeros, *_memory(spec)))
            self._binding.bind_ortvalue_input(cache.past, buffer._ortvalue)
            self._binding.bind_ortvalue_output(cache.present, buffer._ortvalue)
        self.reset()

    def reset(self) -> None:
        self._tokens = 0  # the graph reads only as many as the mask has, so nothing is cleared

    def step(self, inputs: Tensors) -> NDArray[Any]:
        binding = self._binding
        for name, array in inputs.items():
            binding.bind_input(name, array)
        # An output that stayed bound would be written again, and must then keep its shape.
        binding.bind_output(self._layout.logits, self._host)
        start_ns = perf_counter_ns()
        self._run(binding, None)
        self.inference_ns += perf_counter_ns() - start_ns
        self._tokens += inputs[self._layout.tokens].shape[1]
        self._logits = binding.get_outputs()[0]
        logits: NDArray[Any] = self._logits.numpy()
        return logits

    def take_over(self, first: Decoder) -> None:
        raise UnsupportedError("a decoder that appends in place takes every step itself")

    def cache_bytes(self) -> int | None:
        return sum(buffer.tensor_size_in_bytes() for buffer in self._buffers)

    def read_caches(self) -> Tensors:
        filled = np.arange(self._tokens)
        return {
            cache.past or "": buffer.numpy().take(filled, cache.length_axis)
            for cache, buffer in zip(self._layout.caches, self._buffers, strict=True)
        }


def _memory(spec: LoadSpec) -> tuple[str, int]:
    """Name the kind of memory that the provider computes in, and which device's."""
    if spec.device not in _MEMORIES:
        return "cpu", 0
    return _MEMORIES[spec.device], int(spec.options.get("device_id", 0))


def _device(memory: str, index: int) -> Any:
    return ort.OrtDevice.make(memory, index)._get_c_device()


def _port_types(session: Any, layout: DecoderLayout) -> dict[str, str]:
    """Take the types from the session, because a conversion may have changed the layout's."""
    declared = {port.name: port.type for port in (*session.get_inputs(), *session.get_outputs())}
    found = {}
    for name in (layout.logits, *layout.cache_names):
        kind = declared[name].removeprefix("tensor(").removesuffix(")")
        if kind not in _TYPES:
            raise UnsupportedError(f"the decoder's {name!r} is {kind}, for which NumPy has no type")
        found[name] = _TYPES[kind]
    return found
