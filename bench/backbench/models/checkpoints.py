"""Checks a transformers checkpoint, and has it exported to ONNX once. It imports no torch."""

import importlib.metadata
import logging
import re
import shutil
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backbench.errors import BackbenchError, CaseError
from backbench.files import check_file, content_key
from backbench.models.cache import Cache
from backbench.models.model_folders import ModelFolder
from backbench.services import StartService
from backbench.wording import LongStep, listing
from backbench_runners.worker import Service

if TYPE_CHECKING:
    from backbench.models.convert.export import ExportService

_log = logging.getLogger(__name__)
_SERVICE: "Service[ExportService]" = Service("backbench.models.convert.export:ExportService")
_DECODER_SERVICE: "Service[ExportService]" = Service(
    "backbench.models.convert.export_decoder:DecoderExportService"
)
_LIBRARIES = ("optimum-onnx", "optimum", "transformers", "torch")
_RECIPE = 1  # raised whenever the same libraries would now give another export
_INSTALL = "run `pip install optimum-onnx`, or install backbench with its extra `export`"
_BY_HAND = "export it yourself, and name the .onnx file"
_WEIGHTS, _INDEX = "model.safetensors", "model.safetensors.index.json"
_SHARD = re.compile(r"\w[\w.-]*\.safetensors")
_PICKLE_SUFFIXES = (".bin", ".ckpt", ".pkl", ".pt", ".pth")
_MAY_NAME_CODE = (
    *("config.json", "tokenizer_config.json"),
    *("preprocessor_config.json", "processor_config.json"),
)
_ONE_PASS_HEADS = re.compile("Classification|ObjectDetection|QuestionAnswering")
"""With one of these heads, an encoder-decoder such as BART or DETR is exported as one file."""


@dataclass(frozen=True)
class Exporter:
    start_service: StartService
    activity: Callable[[str], None]


def exported(
    checkpoint: ModelFolder, cache: Cache, exporter: Exporter | None, generates: bool = False
) -> Path:
    """Return a folder with the checkpoint's configuration, and with it as model.onnx.

    If it `generates`, it is exported with its cache, and an encoder-decoder as three files.
    Without an `exporter`, or without the libraries, any earlier export of the same content serves.
    """
    label, versions = checkpoint.label, _exporter_versions()
    weights = checked_weights(checkpoint, generates)
    no_exporter = BackbenchError(
        f"{label}: this checkpoint has no ONNX file, and exporting it needs torch; {_INSTALL}"
    )
    if not versions and not all((checkpoint.path / name).exists() for name in weights):
        raise no_exporter  # before gigabytes are downloaded
    digests = {}
    for name in [*checkpoint.config_files, *weights]:
        check_file(path := checkpoint.fetch(name), "a file of the checkpoint", int(name in weights))
        digests[name] = cache.digest(path)
    content = content_key([_RECIPE, "with cache"] if generates else _RECIPE, digests)[:18]
    if not versions or not exporter:
        if not (earlier := cache.newest("export", content)):
            raise no_exporter
        return earlier

    def build(folder: Path) -> None:
        form = " with its cache" if generates else ""
        exporter.activity(LongStep(f"exporting {label} to ONNX{form}, which is done once"))
        for name in checkpoint.config_files:
            (folder / name).parent.mkdir(exist_ok=True)
            shutil.copyfile(checkpoint.path / name, folder / name)
        service = exporter.start_service(_DECODER_SERVICE if generates else _SERVICE, _INSTALL)
        for warning in service.export([checkpoint.path / name for name in weights], folder):
            _log.warning("%s: %s", label, warning)

    try:
        return cache.get("export", content + content_key(versions), label, build)
    except CaseError as error:
        raise BackbenchError(f"{label}: {error.reason}") from error


def _weight_files(checkpoint: ModelFolder) -> list[str]:
    """Name the safetensors files and any index of them, or none if the checkpoint has none."""
    if _WEIGHTS in checkpoint.names:
        return [_WEIGHTS]
    if _INDEX not in checkpoint.names:
        return []
    where, shards = f"{checkpoint.label}/{_INDEX}", checkpoint.table(_INDEX).get("weight_map")
    if not shards or not isinstance(shards, dict):
        raise BackbenchError(f"{where}: expected a `weight_map` from tensors to files")
    names = sorted(set(map(str, shards.values())))
    for name in names:
        if not _SHARD.fullmatch(name):
            raise BackbenchError(f"{where}: names {name!r}; expected a .safetensors file beside it")
        if name not in checkpoint.names:
            raise BackbenchError(f"{where}: names {name!r}, which is missing")
    return [_INDEX, *names]


def checked_weights(checkpoint: ModelFolder, generates: bool = False) -> list[str]:
    """Refuse what the small files show can't be exported, and name the files of weights."""
    if problem := _problem_of_config(checkpoint, generates):
        raise BackbenchError(f"{checkpoint.label}: {problem}")
    if weights := _weight_files(checkpoint):
        return weights
    if pickles := [name for name in checkpoint.names if name.endswith(_PICKLE_SUFFIXES)]:
        raise BackbenchError(
            f"{checkpoint.label}: found {listing(pickles)} and no {_WEIGHTS}; a pickle is never "
            "opened, because loading it can run code. If you trust it, load it with transformers "
            "and call `save_pretrained`, which writes safetensors"
        )
    raise BackbenchError(
        f"{checkpoint.label}: expected an ONNX file or {_WEIGHTS}; "
        f"found {listing(checkpoint.names, 10)}"
    )


def _problem_of_config(checkpoint: ModelFolder, generates: bool) -> str | None:
    for name in _MAY_NAME_CODE:
        if name in checkpoint.names and checkpoint.table(name).get("auto_map"):
            return (
                f"{name} has an `auto_map`, which names code of the checkpoint's own, and such "
                f"code is never run; if you trust it, {_BY_HAND}"
            )
    config = checkpoint.table("config.json")
    if not config.get("model_type"):
        return f"config.json has no `model_type`, so it is no transformers checkpoint; {_BY_HAND}"
    if config.get("quantization_config"):
        return "its weights are quantized for torch; name the checkpoint that it was made from"
    architectures = config.get("architectures")
    is_one_pass = _ONE_PASS_HEADS.search(str(architectures))
    if generates and is_one_pass:
        return f"config.json gives `architectures` as {architectures}, which generates no text"
    if config.get("is_encoder_decoder") and not is_one_pass and not generates:
        return (
            "an encoder-decoder model is exported as several files, and a plain call runs one; "
            "time its generation with `run --new-tokens N`, or export it with `optimum-cli "
            "export onnx`, and name one of the .onnx files"
        )
    return None


def _exporter_versions() -> list[str] | None:
    try:
        return [importlib.metadata.version(name) for name in _LIBRARIES]
    except importlib.metadata.PackageNotFoundError:
        return None
