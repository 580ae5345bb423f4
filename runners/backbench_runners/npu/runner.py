"""The target `npu:emulated`. Its model file is a `ProgramSpec`, which backbench compiles."""

import functools
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Any

from backbench_runners import protocol
from backbench_runners.npu.spec import ProgramSpec
from backbench_runners.protocol import Placement, Tensors

PRECISIONS = ("int8", "int16", "dual-int16", "config")
ARITHMETIC = 2
"""Raise this when any result changes."""


class NpuRunner(protocol.Runner):
    def version(self) -> str:
        return f"{ARITHMETIC} on Numba {metadata.version('numba')}"

    def devices(self) -> dict[str, str]:
        return {"emulated": "an integer NPU, emulated on the CPU"}

    def recipe(self, device: str, precision: str) -> str:
        if precision not in PRECISIONS:
            raise protocol.UnsupportedError(f"the NPU's precisions are {', '.join(PRECISIONS)}")
        return "fp32-source"

    def load(self, spec: protocol.LoadSpec) -> None:
        # Numba takes a while to import, which listing the devices need not wait for.
        from backbench_runners.npu.graph import FoldedGraph
        from backbench_runners.npu.kernels import jit
        from backbench_runners.npu.program import Program

        jit.use_threads(spec.threads)
        self._threads = spec.threads
        compiled = ProgramSpec.load(Path(spec.model))
        self._program = Program(FoldedGraph(Path(compiled.model), spec.threads), compiled)

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        return functools.partial(self._program.run, inputs)

    def bind_buffers(self, inputs: Tensors, is_concurrent: bool) -> protocol.BufferedCall | None:
        if is_concurrent:
            return None
        return protocol.BufferedCall(self.bind(inputs), inputs, self.outputs)

    def outputs(self, result: Any) -> protocol.Outputs:
        return dict(result)

    def placement(self, inputs: Tensors) -> Placement:
        """List no kernels: the parent reads where each node runs from the program's audit."""
        return Placement(kernels=[], threads=self._threads)
