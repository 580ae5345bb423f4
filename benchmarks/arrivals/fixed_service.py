"""A backend whose every call takes the same time, so that queueing theory gives its waits."""

import dataclasses
import time
from collections.abc import Callable
from typing import Any

from backbench_runners.onnxruntime.runner import OnnxRuntimeRunner
from backbench_runners.protocol import LoadSpec, Placement, Runner, Tensors

SERVICE_MS = 0.25
STALL_MS = 1000
_PAUSE_NS = 10**6
_STALLED_PAUSE = 50
"""The call after this many pauses stalls. Only arriving requests leave so many."""


class FixedServiceRunner(OnnxRuntimeRunner):
    """Answers with outputs that it computed once. On `stalling`, one request stalls."""

    def devices(self) -> dict[str, str]:
        return dict.fromkeys(("steady", "stalling"), "a stand-in with a fixed service time")

    def recipe(self, device: str, precision: str) -> str:
        return Runner.recipe(self, device, precision)

    def load(self, spec: LoadSpec) -> None:
        self._stand_in, self._pauses, self._end_ns = spec.device, 0, 0
        super().load(dataclasses.replace(spec, device="cpu"))

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        result = super().bind(inputs)()

        def call() -> Any:
            start_ns = time.perf_counter_ns()
            if self._stand_in == "stalling" and start_ns > self._end_ns + _PAUSE_NS:
                self._pauses += 1
                if self._pauses == _STALLED_PAUSE:
                    time.sleep(STALL_MS / 1e3)
            # It spins, because a sleep would end late by a good part of the service time.
            self._end_ns = start_ns + round(SERVICE_MS * 1e6)
            while time.perf_counter_ns() < self._end_ns:
                pass
            return result

        return call

    def placement(self, inputs: Tensors) -> Placement:
        found = super().placement(inputs)
        kernels = [dataclasses.replace(kernel, device=self._stand_in) for kernel in found.kernels]
        return dataclasses.replace(found, kernels=kernels)
