"""Recipes: how a source model becomes the file that a runner loads. All of it is cached."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from backbench import targets
from backbench.errors import CaseError
from backbench.measure import machine
from backbench.measure.worker import Limits, Worker
from backbench.models.cache import Cache, content_key
from backbench.models.model import Model
from backbench.scenario.inputs import Sample
from backbench_runners.protocol import Shapes
from backbench_runners.service import write_tensors

_SERVICE = "backbench.models.convert.service:ConvertService"
_CORE_ML_SERVICE = "backbench.models.convert.coreml.service:CoreMlService"
_CONVERSION_S = 3600.0
# Raise this when a conversion's output changes, so that old entries are not reused.
_REVISION = 1


@dataclass(frozen=True)
class Artifact:
    """A file that may not exist yet."""

    description: str
    key: str
    """Changes with its content."""
    new_bytes: dict[str, int]
    """The cache entries that making it would add, with their rough sizes."""
    make: Callable[[], Path]


class Preparer:
    def __init__(
        self,
        cache: Cache,
        scratch: Path,
        limits: Limits,
        threads: int,
        activity: Callable[[str], None],
    ) -> None:
        self._cache, self._scratch, self._threads, self._activity = (
            cache,
            scratch,
            threads,
            activity,
        )
        self.limits = dataclasses.replace(limits, timeout_s=max(limits.timeout_s, _CONVERSION_S))
        self._versions = machine.versions()
        self._workers: dict[str, Worker] = {}
        self._failures: dict[str, CaseError] = {}

    def artifact(
        self, model: Model, recipe: str, device: str, calibration: list[Sample], shapes: Shapes
    ) -> Artifact:
        source = self.source(model)
        stored = model.stored_precision
        if recipe.startswith("coreml-") and (stored == "fp32" or recipe == f"coreml-{stored}"):
            return self._core_ml(model, recipe.removeprefix("coreml-"), shapes)
        if recipe in ("source", "named-dims") or recipe.partition("-")[0] == stored:
            if recipe == "source" or not model.has_unnamed_dims:
                return source
            return self._derived(model, "named", source.description, 1, "name_dims")
        if stored != "fp32":
            raise CaseError("unsupported", f"the model is stored in {stored}; convert from fp32")
        if recipe == "blueprint":  # which measure.emulation compiles from the source
            return source
        if recipe == "fp16":
            return self._derived(
                model, recipe, "fp16 graph, fp32 inputs and outputs", 0.5, "to_fp16"
            )
        if recipe == "bf16":
            return self._derived(
                model, recipe, "bf16 convolutions and matrix products", 0.6, "to_bf16"
            )
        if recipe in ("int8-asymmetric", "int8-symmetric"):
            return self._int8(model, recipe == "int8-symmetric", device, calibration)
        raise CaseError("error", f"the runner asks for an unknown recipe, {recipe!r}")

    def sample_file(self, sample: Sample) -> Path:
        path = self._scratch / f"sample-{sample.key[:24]}.npz"
        if not path.exists():
            write_tensors(str(path), sample.tensors())
        return path

    def forget_samples(self) -> None:
        for path in self._scratch.glob("sample-*.npz"):
            path.unlink()

    def rest(self) -> None:
        """End the converting processes, so that their memory is free before anything is timed."""
        while self._workers:
            self._workers.popitem()[1].close()

    @staticmethod
    def require_calibration(samples: list[Sample]) -> None:
        if not samples:
            raise CaseError(
                "no_calibration",
                "`data` has no sample to spare for calibration; add some, or set `calibration`",
            )

    def source(self, model: Model) -> Artifact:
        description = "as stored"
        if (path := model.path) is not None:
            return Artifact(description, model.digest, {}, lambda: path)

        def build(folder: Path) -> None:
            self.call("build_workload", source=model.source, destination=folder / "model.onnx")

        make = self.entry("workload", model.digest, model.source, build)
        new = {} if self._cache.has("workload", model.digest) else {model.digest: model.size_bytes}
        return Artifact(description, model.digest, new, lambda: make() / "model.onnx")

    def _derived(
        self,
        model: Model,
        kind: str,
        description: str,
        size_ratio: float,
        method: str,
        identity: object = None,
        arguments: Callable[[], dict[str, object]] = dict,
        service: str = _SERVICE,
    ) -> Artifact:
        source = self.source(model)
        key = content_key(model.digest, description, identity, self._versions, _REVISION)
        name = "model.xml" if model.format == "openvino" else "model.onnx"
        name = "model.mlpackage" if service == _CORE_ML_SERVICE else name

        def build(folder: Path) -> None:
            self.call(
                method, service, source=source.make(), destination=folder / name, **arguments()
            )

        make = self.entry(kind, key, f"{model.source}: {description}", build)
        new = source.new_bytes | {key: int(model.size_bytes * size_ratio)}
        return Artifact(
            description, key, {} if self._cache.has(kind, key) else new, lambda: make() / name
        )

    def _core_ml(self, model: Model, precision: str, shapes: Shapes) -> Artifact:
        description, size_ratio = {
            "fp32": ("an fp32 ML program", 1.0),
            "fp16": ("an fp16 ML program, fp32 inputs and outputs", 0.5),
            "int8-weights": ("an ML program with int8 weights per channel, fp16 arithmetic", 0.3),
        }[precision]
        return self._derived(
            model,
            "coreml",
            description,
            size_ratio,
            "convert",
            shapes,
            lambda: {"shapes": shapes, "precision": precision},
            _CORE_ML_SERVICE,
        )

    def _int8(self, model: Model, symmetric: bool, device: str, samples: list[Sample]) -> Artifact:
        self.require_calibration(samples)
        bits = 7 if device == "cpu" and machine.int8_saturates(self._cache) else 8
        keys = [sample.key for sample in samples]
        origin = (
            f"calibrated on {len(samples)} {'real' if samples[0].real else 'generated'} samples"
        )

        def files() -> list[Path]:
            return [self.sample_file(sample) for sample in samples]

        if model.format == "openvino":
            description = f"NNCF, {bits}-bit weights, {origin}"
            return self._derived(
                model,
                "int8",
                description,
                0.6,
                "ir_to_int8",
                keys,
                lambda: {"samples": files(), "weight_bits": bits},
            )

        def calibrate(folder: Path) -> None:
            source = self.source(model).make()
            self.call(
                "calibrate", source=source, samples=files(), threads=self._threads, folder=folder
            )

        key = content_key(model.digest, keys, self._versions, _REVISION)
        ranges = self.entry("calibration", key, f"{model.source}: {origin}", calibrate)
        activations = "symmetric int8" if symmetric else "asymmetric uint8"
        description = f"{activations} activations, {bits}-bit weights per channel, {origin}"
        return self._derived(
            model,
            "int8",
            description,
            0.5,
            "to_int8",
            keys,
            lambda: {"calibrated": ranges(), "symmetric": symmetric, "weight_bits": bits},
        )

    def entry(
        self, kind: str, key: str, label: str, build: Callable[[Path], None]
    ) -> Callable[[], Path]:
        def make() -> Path:
            if key in self._failures:  # every shape needs it, and would fail as slowly
                raise self._failures[key]
            self._activity(f"preparing {label}")
            try:
                return self._cache.get(kind, key, label, build)
            except CaseError as error:
                self._failures[key] = error
                raise

        return make

    def call(self, method: str, service: str = _SERVICE, /, **arguments: object) -> Any:
        if service not in self._workers:
            self._workers[service] = Worker(service, self.limits)
        try:
            return self._workers[service].call(method, **arguments)
        except CaseError as error:
            self.rest()
            if error.code == "runtime_missing" and service == _CORE_ML_SERVICE:
                reason = f"{error.reason}; {targets.install_advice('coreml')}"
                raise CaseError(error.code, reason) from error
            if error.skips:
                raise
            raise CaseError(error.code, f"preparing the model failed: {error.reason}") from error
