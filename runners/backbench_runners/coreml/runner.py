"""The targets `coreml:ane`, `coreml:gpu`, `coreml:cpu` and `coreml:all`."""

import functools
import importlib.util
import os
import platform
import statistics
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np

from backbench_runners import macos, regions
from backbench_runners.compiling import CompilingRunner, as_type, match_names
from backbench_runners.coreml import compile_log, plan
from backbench_runners.coreml.feeds import InputBuffer
from backbench_runners.protocol import (
    ANY_DEVICE,
    BufferedCall,
    DeviceFigures,
    Kernel,
    LoadSpec,
    Placement,
    Settings,
    StatefulCall,
    Steps,
    Tensors,
    UnsupportedError,
)

_PALETTES = ("palette2-weights", "palette4-weights", "palette6-weights", "palette8-weights")
_PRECISIONS = ("fp32", "fp16", "int8-weights", "int4-weights", "compressed-weights", *_PALETTES)
_BLOCKS_MACOS = 15  # the first with int4, scales per block, and palettes per group of channels
_LEAST_MACOS = (14, 4)  # the first with compute plans
_NAMES = {"ane": "Apple Neural Engine", "gpu": "the Mac's GPU", "cpu": "the Mac's CPU"}
_NAMES[ANY_DEVICE] = "Core ML's choice of the Mac's devices"
_WITH_NEURAL_ENGINE = ("ane", ANY_DEVICE)
_FAILURES_FILE = "compile-failures.txt"
_OWN_TIMER_S = 0.25
_MOST_OWN_TIMES = 50
_HINTS = {
    "reshapeFrequency": ct.ReshapeFrequency,
    "specializationStrategy": ct.SpecializationStrategy,
}
_ON_THE_CPU = Placement(kernels=[Kernel(device="cpu", precision=None, macs=None)])
_LEAST_DISTINCT_VALUES = 8  # fewer may agree by chance


def _why_unusable() -> str | None:
    if not (release := platform.mac_ver()[0]):
        return "Core ML runs only on macOS; here, `backbench build` can prepare its packages"
    if tuple(map(int, release.split("."))) < _LEAST_MACOS:
        return f"macOS {release} can't tell where a model runs; update it to 14.4 or later"
    if not importlib.util.find_spec("coremltools.libcoremlpython"):
        return "this coremltools has no Core ML bindings; use a Python that it has a wheel for"
    return None


def _settings(device: str, options: dict[str, str]) -> Settings:
    hints = {}
    for key, text in options.items():
        if key not in _HINTS:
            raise ValueError(f"unknown option {key!r}; expected one of: {', '.join(_HINTS)}")
        choices = {choice.name.casefold(): choice.name for choice in _HINTS[key]}
        if text.casefold() not in choices:
            raise ValueError(f"option {key} is {text!r}; expected one of: {', '.join(choices)}")
        hints[key] = choices[text.casefold()]
    return {"compute_units": plan.UNITS[device].name, "optimization_hints": hints}


def _open(path: str, device: str, options: dict[str, str]) -> Any:
    """Load a compiled model. `MLModel` won't do, since it only warns when loading fails."""
    settings = _settings(device, options)
    hints = {key: _HINTS[key][name] for key, name in settings["optimization_hints"].items()}
    units = ct.ComputeUnit[settings["compute_units"]]
    return ct.models.CompiledMLModel(path, units, optimization_hints=hints or None)


def _own_ms(model: Any, timer: str) -> float | None:
    """Read a timer of coremltools' bindings, which only `MLModel` has a property for."""
    read = getattr(getattr(model, "_proxy", None), f"get_{timer}_duration_in_nano_seconds", None)
    nanoseconds = read() if read else None
    return nanoseconds / 1e6 if nanoseconds else None


class CoreMlRunner(CompilingRunner):
    formats = ("onnx", "coreml")
    warm_calls = 2

    def version(self) -> str:
        release = platform.mac_ver()[0]
        return f"coremltools {ct.__version__}" + (f" on macOS {release}" if release else "")

    def devices(self) -> dict[str, str]:
        if _why_unusable():
            return {}
        present = {plan.DEVICES[type(d)] for d in ct.models.MLModel.get_available_compute_devices()}
        return {device: name for device, name in _NAMES.items() if device in {*present, ANY_DEVICE}}

    def explain_missing(self, device: str) -> str:
        needs = "; it needs Apple silicon, and no virtual machine" if device == "ane" else ""
        return _why_unusable() or f"Core ML finds only: {', '.join(self.devices())}{needs}"

    def recipe(self, device: str, precision: str) -> str:
        if precision not in _PRECISIONS:
            raise UnsupportedError(
                f"ONNX models are converted to Core ML in {', '.join(_PRECISIONS)}"
            )
        if (device, precision) == ("ane", "fp32"):
            raise UnsupportedError("the Neural Engine has no fp32; Core ML would run it on the CPU")
        release = platform.mac_ver()[0]
        if release and int(release.split(".")[0]) < _BLOCKS_MACOS:
            if precision == "int4-weights":
                needs = f"int4 weights need macOS {_BLOCKS_MACOS}"
                raise UnsupportedError(f"{needs}, and this is {release}")
            if precision in _PALETTES:
                return f"coreml-{precision}-ungrouped"
        return f"coreml-{precision}"

    def toolchain(self, device: str) -> str:
        return f"{self.version()} for {_NAMES[device]}"

    def build(self, spec: LoadSpec, folder: Path) -> Path:
        path = ct.utils.compile_model(spec.model, str(folder / "model.mlmodelc"))
        # The first load compiles for the device, and macOS keeps the result for the later ones.
        # Those may be silent about a failure, so its messages are kept beside the model.
        log = compile_log.CompileLog()
        _open(path, spec.device, spec.options)
        if failures := log.failures():
            (folder / _FAILURES_FILE).write_text("\n".join(failures), encoding="utf-8")
        return Path(path)

    def settings(self, spec: LoadSpec) -> Settings:
        return _settings(spec.device, spec.options)

    def load(self, spec: LoadSpec) -> None:
        self._spec, self._described = spec, plan.Description.from_facts(spec.model_facts)
        if spec.precision in _PALETTES:
            self._described = self._described.with_palette_widths()
        self._match_tensors(spec, self._described)
        self._buffers: dict[str, InputBuffer] = {}
        self._log = compile_log.CompileLog()
        with self._log.own_section():
            self._model = _open(spec.model, spec.device, spec.options)

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        return self._predictor(self._model, self._feed(inputs))

    def bind_buffers(self, inputs: Tensors, is_concurrent: bool) -> BufferedCall | None:
        if is_concurrent or self._described.images:
            return None
        feed = self._feed(inputs)
        arrays = {name: feed[p.name].reshape(inputs[name].shape) for name, p in self._ports.items()}
        return BufferedCall(self._predictor(self._model, feed), arrays, self.outputs)

    def device_mem_mib(self) -> float | None:
        if self._spec.device not in _WITH_NEURAL_ENGINE:
            return None
        return macos.neural_peak_mib(os.getpid())

    def device_memory_id(self, device: str) -> str:
        return _NAMES["ane"]

    def device_figures(self, call: Callable[[], Any]) -> DeviceFigures:
        """Read Core ML's own times, which leave out the conversions from and to Python."""
        times_ms: list[float] = []
        deadline = time.monotonic() + _OWN_TIMER_S
        while not times_ms or (len(times_ms) < _MOST_OWN_TIMES and time.monotonic() < deadline):
            call()
            if (own_ms := _own_ms(self._model, "last_predict")) is None:
                break
            times_ms.append(own_ms)
        return DeviceFigures(
            runtime_call_ms=statistics.median(times_ms) if times_ms else None,
            runtime_load_ms=_own_ms(self._model, "load"),
        )

    def outputs(self, result: Any) -> Tensors:
        scalars = {name for name, (_, rank) in self._described.onnx_tensors.items() if not rank}
        tensors = {name: np.array(result[own]) for name, own in self._outputs.items()}
        return {name: t.reshape(()) if name in scalars else t for name, t in tensors.items()}

    def profile(self) -> Steps:
        if not self._at_default:
            raise UnsupportedError("Core ML's costs are for the model's default shapes alone")
        return plan.costs(Path(self._spec.model), self._spec.device, self._described)

    def placement(self, inputs: Tensors) -> Placement:
        with self._log.own_section():
            placement = self._planned(inputs)
            # After a failed compile the plan may still name the Neural Engine.
            warning = self._compile_warning()
            if warning and any(kernel.device == "ane" for kernel in placement.kernels):
                placement = _ON_THE_CPU if self._matches_the_cpu(inputs) else Placement(kernels=[])
        return replace(placement, warning=warning, timed_region=regions.PAGEABLE)

    def _compile_warning(self) -> str | None:
        if self._spec.device not in _WITH_NEURAL_ENGINE:
            return None
        lines, kept = self._log.failures(), Path(self._spec.model).with_name(_FAILURES_FILE)
        if self._spec.built_from and kept.is_file():
            lines += kept.read_text(encoding="utf-8").splitlines()
        return compile_log.warning(lines)

    def _planned(self, inputs: Tensors) -> Placement:
        spec, model, at_default = self._spec, self._described, self._at_default
        placement = Placement(kernels=[])
        if at_default or spec.device == "cpu":
            placement = plan.read(Path(spec.model), spec.device, model)
        if placement.kernels or spec.device == "cpu":
            return placement
        if self._matches_the_cpu(inputs):
            return _ON_THE_CPU
        if spec.built_from and not at_default:
            return plan.read_at_shapes(Path(spec.built_from), self._shapes, spec.device, model)
        return placement

    def _match_tensors(self, spec: LoadSpec, model: plan.Description) -> None:
        """Find the model's own name for each tensor, and refuse a shape that it doesn't take."""
        ports, converted = {port.name: port for port in model.inputs}, model.onnx_tensors
        if converted.keys() >= {*spec.shapes, *spec.output_names}:
            inputs = {name: converted[name][0] for name in spec.shapes}
            self._outputs = {name: converted[name][0] for name in spec.output_names}
        else:
            inputs = match_names(spec.shapes, ports, "input")
            self._outputs = match_names(spec.output_names, model.outputs, "output")
        self._ports = {name: ports[own] for name, own in inputs.items()}
        # Core ML has no scalars.
        self._shapes = {own: spec.shapes[name] or [1] for name, own in inputs.items()}
        for own, shape in self._shapes.items():
            if not ports[own].takes(shape):
                raise UnsupportedError(ports[own].refusal(shape))
        self._at_default = all(ports[own].shape == shape for own, shape in self._shapes.items())

    def _feed(self, inputs: Tensors) -> dict[str, Any]:
        """Write a sample over the last one, in arrays that Core ML may hold on to."""
        feed: dict[str, Any] = {}
        for name, port in self._ports.items():
            # `predict` would widen fp16 on every call.
            dtype = port.dtype.replace("float16", "float32")
            values = as_type(name, np.atleast_1d(inputs[name]), dtype)
            if port.name in self._described.images:  # `predict` copies an image's pixels
                from PIL import Image

                feed[port.name] = Image.fromarray(values)
            else:
                feed[port.name] = self._buffers.setdefault(name, InputBuffer(dtype)).fill(values)
        return feed

    def _predictor(self, model: Any, feed: dict[str, Any]) -> Callable[[], Any]:
        if not self._described.has_state:
            return functools.partial(model.predict, feed, None)
        states: list[Any] = []

        def reset() -> None:
            states.clear()  # first, so that two states never count in the memory figure
            states.append(model.make_state())

        return StatefulCall(lambda: model.predict(feed, states[0]), reset)

    def _matches_the_cpu(self, inputs: Tensors) -> bool:
        """Say whether the results are the CPU's to the last bit, and so came from the CPU.

        The devices round differently. Any shape but the default may leave its device, whatever
        the plan says.
        """
        models = self._model, _open(self._spec.model, "cpu", self._spec.options)
        feed = self._feed(inputs)
        ours, cpus = (self.outputs(self._predictor(model, feed)()) for model in models)
        floats = [name for name, values in ours.items() if values.dtype.kind == "f"]
        is_varied = sum(np.unique(ours[name]).size for name in floats) >= _LEAST_DISTINCT_VALUES
        return is_varied and all(np.array_equal(ours[name], cpus[name]) for name in floats)
