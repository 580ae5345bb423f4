"""Makes the call that is timed: from inputs in host memory to outputs in host memory."""

import functools
import re
from collections.abc import Callable
from typing import Any

from backbench_runners.protocol import Tensors

GPUS = ("cuda", "tensorrt", "dml", "webgpu")
"""The providers whose calls are a `GpuCall`. Any other but the CPU's makes its own copies."""
_NUMBERS = re.compile(r"tensor\((float|float16|double|bool|u?int(8|16|32|64))\)")


def bind(session: Any, device: str, inputs: Tensors, output_names: list[str]) -> Callable[[], Any]:
    """Return a call that gives the outputs, in a list. The next call may overwrite them."""
    plain = functools.partial(session.run, output_names, inputs)
    if device != "cpu" or not binds_buffers(session, device, output_names):
        return plain
    return _on_bound_buffers(session, inputs, output_names, plain)


def binds_buffers(session: Any, device: str, output_names: list[str]) -> bool:
    return device in ("cpu", *GPUS) and _has_only_numbers(session, output_names)


def _has_only_numbers(session: Any, output_names: list[str]) -> bool:
    ports = [*session.get_inputs(), *(p for p in session.get_outputs() if p.name in output_names)]
    return all(_NUMBERS.fullmatch(port.type) for port in ports)


def _on_bound_buffers(
    session: Any, inputs: Tensors, output_names: list[str], plain: Callable[[], Any]
) -> Callable[[], Any]:
    """Make the call that an OpenVINO request makes.

    The inputs are bound once. The first call allocates the outputs, the others write to the same
    buffers, and each ends with an array over every buffer.
    """
    binding = session.io_binding()
    for name, values in inputs.items():
        binding.bind_cpu_input(name, values)
    for name in output_names:
        binding.bind_output(name)
    run = session._sess.run_with_iobinding  # without the Python wrapper, as for OpenVINO
    views: list[Callable[[], Any]] = []
    reuses_buffers = True

    def call() -> Any:
        nonlocal reuses_buffers
        if reuses_buffers:
            try:
                run(binding._iobinding, None)
            except RuntimeError:
                # An output whose size is random has outgrown its buffer, or shrunk. Any other
                # error comes again from the plain call.
                reuses_buffers = False
            else:
                if not views:
                    values = binding._iobinding.get_outputs()
                    by_name = {
                        name: values[at] for at, name in enumerate(dict.fromkeys(output_names))
                    }
                    views.extend(by_name[name].numpy for name in output_names)
                return [view() for view in views]
        return plain()

    return call
