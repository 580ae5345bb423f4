"""Makes the call that is timed on a GPU: upload, compute and download, between fixed buffers."""

from collections.abc import Callable
from typing import Any

import onnxruntime as ort
from numpy.typing import NDArray
from onnxruntime.capi._pybind_state import OrtValue, OrtValueVector

from backbench_runners import regions
from backbench_runners.protocol import Tensors

Pin = Callable[[NDArray[Any]], NDArray[Any]]
"""Copies an array to pinned memory."""


class GpuCall:
    """A call that returns when the outputs are in host memory. The next call overwrites them.

    The first call tells the outputs' sizes, and the later ones download into buffers of those.
    """

    def __init__(
        self, session: Any, inputs: Tensors, names: list[str], pin: Pin | None, is_concurrent: bool
    ) -> None:
        self._session, self._names, self._pin = session, names, pin
        self._is_concurrent = is_concurrent
        self.inputs = {name: pin(values) for name, values in inputs.items()} if pin else inputs
        """The arrays that each call uploads."""
        self.timed_region = regions.PINNED if pin else regions.PAGEABLE
        self._host = ort.OrtDevice.make("cpu", 0)._get_c_device()
        self._outputs: list[Any] = []
        self._run: Callable[[], object] | None = None
        self._sizes_vary = False

    def __call__(self) -> list[Any]:
        if self._run:
            try:
                self._run()
            except Exception:  # ONNX Runtime's errors have no common base
                # An output's size has changed. Any other error comes again from the plain call.
                self._run, self._sizes_vary = None, True
                self.timed_region = regions.PAGEABLE
            else:
                return self._outputs
        found: list[Any] = self._session.run(self._names, self.inputs)
        if self._sizes_vary:
            return found
        own = dict(zip(self._names, found, strict=True))
        buffers = {name: self._pin(one) if self._pin else one.copy() for name, one in own.items()}
        # No node writes an output that is an input, so a buffer of its own would go stale.
        buffers |= {name: self.inputs[name] for name in own if name in self.inputs}
        self._outputs = [buffers[name] for name in self._names]
        bind = self._in_one_run if self._is_concurrent else self._with_binding
        self._run = bind(self._wrapped(self.inputs), self._wrapped(buffers))
        return self._outputs

    def _wrapped(self, arrays: Tensors) -> dict[str, Any]:
        return {name: OrtValue.ortvalue_from_numpy(one, self._host) for name, one in arrays.items()}

    def _with_binding(self, feeds: dict[str, Any], fetches: dict[str, Any]) -> Callable[[], None]:
        binding = self._session.io_binding()._iobinding
        run = self._session._sess.run_with_iobinding
        for name, value in fetches.items():
            binding.bind_ortvalue_output(name, value)

        def call() -> None:
            # Binding an input is what uploads it, so it belongs to every call.
            for name, value in feeds.items():
                binding.bind_ortvalue_input(name, value)
            run(binding, None)  # it waits for the download, and so for the device

        return call

    def _in_one_run(self, feeds: dict[str, Any], fetches: dict[str, Any]) -> Callable[[], object]:
        """Use the same buffers without a binding, whose uploads would hold the GIL."""
        run, options = self._session._sess.run_with_ortvaluevector, ort.RunOptions()
        given, wanted = OrtValueVector(), OrtValueVector()
        for vector, values in (given, feeds), (wanted, fetches):
            for value in values.values():
                vector.push_back(value)
        arguments = options, [*feeds], given, [*fetches], wanted, [self._host] * len(fetches)
        return lambda: run(*arguments)
