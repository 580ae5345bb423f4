"""Runs a decoder step by step, while its keys and values stay in OpenVINO's own tensors."""

from abc import abstractmethod
from time import perf_counter_ns
from typing import Any

import numpy as np
import openvino as ov
from numpy.typing import NDArray

from backbench_runners.generation.decoder import Decoder
from backbench_runners.generation.layout import DecoderLayout
from backbench_runners.openvino import outputs
from backbench_runners.openvino.cache_size import state_bytes
from backbench_runners.openvino.decoder_graph import BEAM, FIRST_ROW, variable_id
from backbench_runners.protocol import Tensors

# The base class's method: the Python wrapper around it adds tens of microseconds.
_infer = ov.InferRequest.__mro__[1].infer
_LAST_ROW: Tensors = {BEAM: np.zeros(1, np.int32), FIRST_ROW: np.array([-1], np.int64)}
_ALL_ROWS: Tensors = _LAST_ROW | {FIRST_ROW: np.array([0], np.int64)}


class _Request:
    """An infer request that remembers which arrays it has been given."""

    def __init__(self, compiled: Any, request: Any) -> None:
        self.request = request
        self._ports = {name: port for port in compiled.inputs for name in port.get_names()}
        self._given: Tensors = {}

    def feed(self, inputs: Tensors) -> None:
        """Set the inputs that have changed, of those that the compiled model has."""
        given, ports = self._given, self._ports
        for name, values in inputs.items():
            if given.get(name) is not values and name in ports:
                self.request.set_tensor(ports[name], ov.Tensor(values))
                given[name] = values


class OpenVinoDecoder(Decoder):
    def __init__(self, compiled: Any, layout: DecoderLayout) -> None:
        self._compiled, self._layout = compiled, layout
        self._logits = compiled.output(layout.logits)
        self.tokens = 0
        """The number of tokens in the cache."""

    def step(self, inputs: Tensors) -> NDArray[Any]:
        return self._step(inputs, _LAST_ROW)

    def step_with_all_logits(self, inputs: Tensors) -> NDArray[Any]:
        return self._step(inputs, _ALL_ROWS)

    def take_over(self, first: Decoder) -> None:
        assert isinstance(first, OpenVinoDecoder)
        self._continue_from(first._held())
        self.tokens = first.tokens
        first.reset()

    def read_caches(self) -> Tensors:
        caches = self._layout.caches
        if not self.tokens:
            return {c.past: np.zeros(c.empty_shape, c.dtype) for c in caches if c.past}
        held = zip(caches, self._held(), strict=True)
        return {c.past: np.array(outputs.values(tensor)) for c, tensor in held if c.past}

    def _step(self, inputs: Tensors, added_inputs: Tensors) -> NDArray[Any]:
        bound = self._next_request()
        bound.feed(inputs)
        bound.feed(added_inputs)
        start_ns = perf_counter_ns()
        _infer(bound.request, {}, True, False)
        self.inference_ns += perf_counter_ns() - start_ns
        self.tokens += inputs[self._layout.tokens].shape[1]
        logits: NDArray[Any] = outputs.values(bound.request.get_tensor(self._logits))
        return logits

    @abstractmethod
    def _next_request(self) -> _Request:
        """Give the request for the next step, with the caches in place."""

    @abstractmethod
    def _held(self) -> list[Any]:
        """Give the tensor of each of the layout's caches, after at least one step."""

    @abstractmethod
    def _continue_from(self, held: list[Any]) -> None: ...


class StatefulDecoder(OpenVinoDecoder):
    """Its caches are the variables of one request."""

    def __init__(
        self, compiled: Any, layout: DecoderLayout, request: Any, readers: dict[str, str]
    ) -> None:
        super().__init__(compiled, layout)
        self._readers = readers
        self._bound = _Request(compiled, request)
        by_name = {variable.name: variable for variable in request.query_state()}
        self._variables = [by_name[variable_id(cache)] for cache in layout.caches]

    def reset(self) -> None:
        self._bound.request.reset_state()
        self.tokens = 0

    def cache_bytes(self) -> int | None:
        return state_bytes(self._compiled, self._bound.request, self._readers)

    def _next_request(self) -> _Request:
        return self._bound

    def _held(self) -> list[Any]:
        return [variable.state for variable in self._variables]

    def _continue_from(self, held: list[Any]) -> None:
        for variable, tensor in zip(self._variables, held, strict=True):
            variable.state = tensor


class HandingDecoder(OpenVinoDecoder):
    """Makes one request's `present` tensors the `past` tensors of another.

    A request can't write to a tensor that it reads, so two take turns. The first step has a third,
    whose outputs keep the encoder's keys and values for the whole sequence.
    """

    def __init__(self, compiled: Any, layout: DecoderLayout, request: Any, on_cpu: bool) -> None:
        super().__init__(compiled, layout)
        self._on_cpu = on_cpu
        self._first = _Request(compiled, request)
        self._pair = [_Request(compiled, compiled.create_infer_request()) for _ in range(2)]
        self._past = [compiled.input(c.past) if c.past else None for c in layout.caches]
        self._present = [c.present and compiled.output(c.present) for c in layout.caches]
        for cache, port in zip(layout.caches, self._past, strict=True):
            if port is not None:
                request.set_tensor(port, ov.Tensor(port.get_element_type(), cache.empty_shape))
        self.reset()

    def reset(self) -> None:
        self.tokens = self._later_steps = 0
        self._from_first_step: list[Any] = []

    def cache_bytes(self) -> int | None:
        return sum(tensor.byte_size for tensor in self._held()) if self.tokens else 0

    def _next_request(self) -> _Request:
        if not self.tokens:
            return self._first
        bound = self._pair[self._later_steps % 2]
        # The CPU resizes an output's tensor in place, so once each of the pair reads the other's
        # outputs, it goes on doing so. Other devices may replace the tensor.
        if self._later_steps < 3 or not self._on_cpu:
            for port, tensor in zip(self._past, self._held(), strict=True):
                if port is not None:
                    bound.request.set_tensor(port, tensor)
        self._later_steps += 1
        return bound

    def _held(self) -> list[Any]:
        if not self._from_first_step:
            self._from_first_step = list(map(self._first.request.get_tensor, self._present))
        if not self._later_steps:
            return self._from_first_step
        # After its first step, a merged decoder gives dummies for the encoder's keys and values.
        latest = self._pair[(self._later_steps - 1) % 2].request
        caches = zip(self._layout.caches, self._present, self._from_first_step, strict=True)
        return [kept if c.is_of_encoder else latest.get_tensor(port) for c, port, kept in caches]

    def _continue_from(self, held: list[Any]) -> None:
        self._from_first_step, self._later_steps = held, 0
