"""The requests that a measuring worker answers."""

import pkgutil
import zipfile
from collections.abc import Callable
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import numpy as np

from backbench_runners import memory
from backbench_runners.compiling import CompilingRunner, Interface
from backbench_runners.protocol import DeviceFigures, LoadSpec, Placement, Runner, Steps, Tensors
from backbench_runners.timing import time_calls, time_concurrently

_UNLIMITED_CALLS = 10**9


def read_tensors(path: str) -> Tensors:
    with np.load(path, allow_pickle=False) as archive:
        return {name.removesuffix(".npy"): archive[name] for name in archive.zip.namelist()}


def write_tensors(path: str, tensors: Tensors) -> None:
    """Like `np.savez`, which can't take a tensor named `file`."""
    with zipfile.ZipFile(path, "w") as archive:
        for name, tensor in tensors.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, tensor, allow_pickle=False)


class RunnerService:
    _runner: Runner
    _inputs: Tensors
    _call: Callable[[], Any]
    _concurrent: list[Callable[[], Any]]

    def open(self, runner: str) -> dict[str, Any]:
        self._runner = pkgutil.resolve_name(runner)()
        return {
            "version": self._runner.version(),
            "formats": self._runner.formats,
            "compiles": isinstance(self._runner, CompilingRunner),
        }

    def devices(self) -> dict[str, str]:
        return self._runner.devices()

    def explain_missing(self, device: str) -> str:
        return self._runner.explain_missing(device)

    def driver(self, device: str) -> str | None:
        return self._runner.driver(device)

    def recipe(self, device: str, precision: str) -> str:
        return self._runner.recipe(device, precision)

    def toolchain(self, device: str) -> str:
        return self._compiler.toolchain(device)

    def build(self, spec: dict[str, Any], folder: str) -> dict[str, Any]:
        start = perf_counter_ns()
        path = self._compiler.build(LoadSpec(**spec), Path(folder))
        return {"file": path.name, "compile_ms": (perf_counter_ns() - start) / 1e6}

    def describe(self, path: str, device: str) -> Interface:
        return self._compiler.describe(Path(path), device)

    @property
    def _compiler(self) -> CompilingRunner:
        assert isinstance(self._runner, CompilingRunner)
        return self._runner

    def load(self, spec: dict[str, Any]) -> dict[str, Any]:
        if isinstance(self._runner, CompilingRunner):
            self._runner.inspect(LoadSpec(**spec))
        start = perf_counter_ns()
        self._runner.load(LoadSpec(**spec))
        load_ms = (perf_counter_ns() - start) / 1e6
        self._requests, self._concurrent = LoadSpec(**spec).requests or 1, []
        return {"load_ms": load_ms, "cache_hit": self._runner.cache_hit()}

    def infer(self, inputs: str, outputs: str | None) -> float:
        """Make one call on a new sample, keep it bound, and return the call's milliseconds."""
        self._inputs = read_tensors(inputs)
        self._call = self._runner.bind(self._inputs)
        start = perf_counter_ns()
        result = self._call()
        elapsed_ms = (perf_counter_ns() - start) / 1e6
        if outputs:
            named = self._runner.outputs(result)
            write_tensors(outputs, {k: v for k, v in named.items() if v.dtype.kind in "biuf"})
        return elapsed_ms

    def warm(self, duration_ns: int) -> list[int]:
        samples_ns = [time_calls(self._call, 0, 1)[0] for _ in range(self._runner.warm_calls - 1)]
        if duration_ns > sum(samples_ns):
            samples_ns += time_calls(self._call, duration_ns - sum(samples_ns), _UNLIMITED_CALLS)
        return samples_ns[-5:]

    def block(self, rewarm_ns: int, duration_ns: int, max_calls: int) -> list[int]:
        if rewarm_ns:
            time_calls(self._call, rewarm_ns, _UNLIMITED_CALLS)
        return time_calls(self._call, duration_ns, max_calls)

    def loaded_block(
        self, rewarm_ns: int, duration_ns: int, max_calls: int
    ) -> tuple[list[int], float]:
        if not self._concurrent:
            bind = self._runner.bind_concurrent
            self._concurrent = [bind(self._inputs) for _ in range(self._requests)]
            for _ in range(self._runner.warm_calls):
                time_concurrently(self._concurrent, 0, 0, 1)
        return time_concurrently(self._concurrent, rewarm_ns, duration_ns, max_calls)

    def memory(self) -> dict[str, float | None]:
        steady_mib = memory.rss_mib()
        return {
            "peak_rss_mib": memory.peak_rss_mib(),
            "steady_rss_mib": steady_mib,
            "device_mem_mib": self._runner.device_mem_mib(),
        }

    def device_figures(self) -> DeviceFigures:
        return self._runner.device_figures(self._call)

    def profile(self) -> Steps:
        return self._runner.profile()

    def placement(self) -> Placement:
        del self._call, self._concurrent  # so that a runner which loads again can free its model
        return self._runner.placement(self._inputs)
