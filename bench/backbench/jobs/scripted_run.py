"""A run whose arguments are Python values, as `backbench.run` takes them."""

import hashlib
import os
import re
import reprlib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import onnx
from google.protobuf.message import EncodeError
from pydantic import Field

from backbench.backends.catalog import installed
from backbench.backends.workspace import Limits
from backbench.errors import BackbenchError, describe_os_error, nothing_could
from backbench.files import require_writable
from backbench.jobs.run import Settings, run
from backbench.models.cache import Cache
from backbench.records.schema import Run, Selection
from backbench.scenario.schema import Name, Precisions, Size, Sizes, Targets
from backbench.scenario.selection import SCENARIO_KEYS, parse_keys
from backbench.validation import StrictTable, validate

_ORIGIN = "backbench.run"
_DIM_VALUE = r"""(?:'[^\n]*?=N'|"[^\n]*?=N"|\S+=N)"""
_DIM_FLAGS = rf"--dim(?: {_DIM_VALUE}(?: --dim {_DIM_VALUE})*)?"


class _Arguments(StrictTable):
    targets: Targets = []
    precisions: Precisions = []
    dims: dict[str, Sizes] = {}
    shapes: dict[str, list[Size]] = {}
    threads: Annotated[int, Field(ge=1, le=4096)] | None = None
    quick: bool = False
    timeout_s: Annotated[float, Field(gt=0)] = Limits.timeout_s
    memory_limit_mib: Annotated[float, Field(gt=0)] | None = None
    results: Name
    metric: Name | None = None


def run_from_script(model: object, arguments: Mapping[str, object]) -> Run:
    document = {name: _plain(value) for name, value in arguments.items() if value is not None}
    reference = document.pop("reference", None)
    keys = {name: document.pop(name) for name in SCENARIO_KEYS if name in document}
    given = validate(document, _Arguments, _ORIGIN, installed())
    models = model if isinstance(model, list | tuple) and model else [model]
    limits = Limits(given.timeout_s, given.memory_limit_mib)
    settings = Settings(results=Path(given.results).expanduser(), limits=limits)
    try:
        require_writable(settings.results)
        selection = Selection(
            scenarios=[_source(one) for one in models],
            reference=None if reference is None else _source(reference),
            targets=given.targets,
            precisions=given.precisions,
            dims={dim: sorted(sizes) for dim, sizes in given.dims.items()},
            shapes={name: [shape] for name, shape in given.shapes.items()},
            threads=given.threads,
            quick=given.quick,
            metric=given.metric,
            scenario_keys=_checked_keys(keys),
        )
        finished = run(selection, settings)
    except BackbenchError as error:  # its advice names the command's flags
        message = re.sub(_DIM_FLAGS, "`dims=`", str(error)).replace("--shape", "`shapes=`")
        for name in (*SCENARIO_KEYS, "metric", "reference"):
            message = re.sub(rf"(?<!\S)--{name.replace('_', '-')}\b", f"`{name}=`", message)
        raise BackbenchError(message) from None
    except OSError as error:
        raise BackbenchError(describe_os_error(error)) from error
    if all(row.status == "skipped" for row in finished.rows):
        raise nothing_could("run", (f"{row.target}: {row.reason}" for row in finished.rows))
    return finished


def _checked_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """Refuse a value that no scenario's key could have. The scenario checks the rest."""
    for name, value in given.items():
        kind = int if name.endswith("_tokens") else str
        is_list = isinstance(value, list) and all(type(one) is kind for one in value)
        if isinstance(value, bool) or not (is_list or isinstance(value, str | int | float)):
            expected = "expected a path, a name or a number"
            raise BackbenchError(f"{_ORIGIN}: `{name}`: found {reprlib.repr(value)}; {expected}")
    return parse_keys(given)


def _plain(value: Any) -> Any:
    """Turn paths, tuples, ranges and NumPy's values into the types that TOML has."""
    if isinstance(value, Mapping):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple | range):
        return [_plain(item) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _source(model: object) -> str:
    """Return the path or name to run. A model in memory is saved to the cache first."""
    if isinstance(source := _plain(model), str) and source:
        return source
    if not isinstance(model, onnx.ModelProto):
        expected = "a path, a scenario's name or an onnx.ModelProto"
        raise BackbenchError(f"{_ORIGIN}: found {reprlib.repr(model)}; expected {expected}")
    if any(map(onnx.external_data_helper.uses_external_data, model.graph.initializer)):
        raise BackbenchError(f"{_ORIGIN}: the model's weights are in files; pass the model's path")
    try:
        content = model.SerializeToString()
    except (ValueError, EncodeError) as error:
        fix = "save it with external data, and pass its path"
        raise BackbenchError(f"{_ORIGIN}: the model is over protobuf's 2 GiB; {fix}") from error
    name = (re.sub(r"[^\w-]+", "_", model.graph.name)[:100] or "model") + ".onnx"
    key = hashlib.sha256(content).hexdigest()
    folder = Cache().get("given", key, name, lambda folder: (folder / name).write_bytes(content))
    return str(folder / name)
