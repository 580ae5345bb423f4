"""The targets `coreml:ane`, `coreml:gpu` and `coreml:cpu`."""

import functools
import importlib.util
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import coremltools as ct
import numpy as np

from backbench_runners.compiling import CompilingRunner, as_type, match_names
from backbench_runners.coreml import plan
from backbench_runners.protocol import (
    Kernel,
    LoadSpec,
    Placement,
    Settings,
    StatefulCall,
    Steps,
    Tensors,
    UnsupportedError,
)

_PRECISIONS = ("fp32", "fp16", "int8-weights", "int4-weights", "compressed-weights")
_BLOCKS_MACOS = 15  # the first with int4 and with scales per block
_LEAST_MACOS = (14, 4)  # the first with compute plans
_NAMES = {"ane": "Apple Neural Engine", "gpu": "the Mac's GPU", "cpu": "the Mac's CPU"}
_HINTS = {
    "reshapeFrequency": ct.ReshapeFrequency,
    "specializationStrategy": ct.SpecializationStrategy,
}
_LEAST_DISTINCT_VALUES = 8  # fewer may agree by chance


def _why_unusable() -> str | None:
    if not (macos := platform.mac_ver()[0]):
        return "Core ML runs only on macOS; here, `backbench build` can prepare its packages"
    if tuple(map(int, macos.split("."))) < _LEAST_MACOS:
        return f"macOS {macos} can't tell where a model runs; update it to 14.4 or later"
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


class CoreMlRunner(CompilingRunner):
    formats = ("onnx", "coreml")
    warm_calls = 2

    def version(self) -> str:
        macos = platform.mac_ver()[0]
        return f"coremltools {ct.__version__}" + (f" on macOS {macos}" if macos else "")

    def devices(self) -> dict[str, str]:
        if _why_unusable():
            return {}
        present = {plan.DEVICES[type(d)] for d in ct.models.MLModel.get_available_compute_devices()}
        return {device: name for device, name in _NAMES.items() if device in present}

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
        macos = platform.mac_ver()[0]
        if precision == "int4-weights" and macos and int(macos.split(".")[0]) < _BLOCKS_MACOS:
            raise UnsupportedError(f"int4 weights need macOS {_BLOCKS_MACOS}, and this is {macos}")
        return f"coreml-{precision}"

    def toolchain(self, device: str) -> str:
        return f"{self.version()} for {_NAMES[device]}"

    def build(self, spec: LoadSpec, folder: Path) -> Path:
        path = ct.utils.compile_model(spec.model, str(folder / "model.mlmodelc"))
        # The first load compiles for the device, and macOS keeps the result for the later ones.
        _open(path, spec.device, spec.options)
        return Path(path)

    def settings(self, spec: LoadSpec) -> Settings:
        return _settings(spec.device, spec.options)

    def load(self, spec: LoadSpec) -> None:
        self._spec, self._described = spec, plan.Description.from_facts(spec.model_facts)
        self._match_tensors(spec, self._described)
        self._model = _open(spec.model, spec.device, spec.options)

    def bind(self, inputs: Tensors) -> Callable[[], Any]:
        return self._predictor(self._model, inputs)

    def outputs(self, result: Any) -> Tensors:
        scalars = {name for name, (_, rank) in self._described.onnx_tensors.items() if not rank}
        tensors = {name: np.array(result[own]) for name, own in self._outputs.items()}
        return {name: t.reshape(()) if name in scalars else t for name, t in tensors.items()}

    def profile(self) -> Steps:
        if not self._at_default:
            raise UnsupportedError("Core ML's costs are for the model's default shapes alone")
        return plan.costs(Path(self._spec.model), self._spec.device, self._described)

    def placement(self, inputs: Tensors) -> Placement:
        spec, model, at_default = self._spec, self._described, self._at_default
        placement = Placement(kernels=[])
        if at_default or spec.device == "cpu":
            placement = plan.read(Path(spec.model), spec.device, model)
        if placement.kernels or spec.device == "cpu":
            return placement
        if self._matches_the_cpu(inputs):
            return Placement(kernels=[Kernel(device="cpu", precision=None, macs=None)])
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

    def _predictor(self, model: Any, inputs: Tensors) -> Callable[[], Any]:
        feed: dict[str, Any] = {}
        for name, port in self._ports.items():
            # `predict` would widen fp16 on every call.
            dtype = port.dtype.replace("float16", "float32")
            feed[port.name] = as_type(name, np.atleast_1d(inputs[name]), dtype)
            if port.name in self._described.images:
                from PIL import Image

                feed[port.name] = Image.fromarray(feed[port.name])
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
        ours, cpus = (self.outputs(self._predictor(model, inputs)()) for model in models)
        floats = [name for name, values in ours.items() if values.dtype.kind == "f"]
        is_varied = sum(np.unique(ours[name]).size for name in floats) >= _LEAST_DISTINCT_VALUES
        return is_varied and all(np.array_equal(ours[name], cpus[name]) for name in floats)
