"""Reads the texts of the flags that choose cases."""

import re
import shutil
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from backbench.errors import BackbenchError
from backbench.records.schema import Selection
from backbench.scenario.backend import AnyCatalog
from backbench.scenario.generation_schema import MAX_TOKENS
from backbench.scenario.schema import MAX_SIZE

SCENARIO_KEYS = {
    "data": "data",
    "calibration": "calibration",
    "samples": "accuracy.samples",
    "task": "task.kind",
    "input": "task.input",
    "label": "task.label",
    "processor": "task.processor",
    "max_drop": "task.max_drop",
    "min_cosine": "accuracy.min_cosine",
    "min_sqnr_db": "accuracy.min_sqnr_db",
    "prompt_tokens": "generate.prompt_tokens",
    "new_tokens": "generate.new_tokens",
}
"""The scenario's key that each of these flags stands for."""
_SIZE = r"\s*-?[0-9]{1,10}\s*"


def parse(
    catalog: AnyCatalog,
    scenarios: list[str] | None,
    targets: list[str] | None = None,
    precisions: list[str] | None = None,
    dims: list[str] | None = None,
    shapes: list[str] | None = None,
    pythons: list[str] | None = None,
    threads: int | None = None,
    suite: str | None = None,
    quick: bool = False,
    quant_config: str | None = None,
    artifacts: str | None = None,
    metric: str | None = None,
    prompt_tokens: list[str] | None = None,
    new_tokens: list[str] | None = None,
    tensorrt_plugins: list[str] | None = None,
    **keys: str | float | list[str] | None,
) -> Selection:
    """`keys` are the flags of `SCENARIO_KEYS`."""
    lengths = {
        "prompt_tokens": _parse_lengths("--prompt-tokens", prompt_tokens or []),
        "new_tokens": _parse_lengths("--new-tokens", new_tokens or []),
    }
    return Selection(
        scenario_keys=parse_keys({**keys, **lengths}),
        metric=metric,
        scenarios=scenarios or [],
        targets=_parse_each("--target", catalog.parse_target, targets or []),
        precisions=_parse_each("--precision", catalog.parse_precision_or_all, precisions or []),
        dims=parse_dims(dims or []),
        shapes=parse_shapes(shapes or []),
        pythons=_parse_pythons(catalog, "--python", pythons or []),
        threads=threads,
        suite=suite and suite.strip().casefold(),
        quick=quick,
        quant_config=quant_config,
        artifacts=artifacts,
        tensorrt_plugins=list(dict.fromkeys(map(_plugin_library, tensorrt_plugins or []))),
    )


def _plugin_library(text: str) -> str:
    if not (path := Path(text).expanduser()).is_file():
        expected = "the path of a .so or .dll"
        raise BackbenchError(f"--tensorrt-plugin: {text!r} is not a file; expected {expected}")
    return str(path.resolve())


def parse_keys(given: Mapping[str, Any]) -> dict[str, Any]:
    """Name the flags that have a value by the scenario's keys that they stand for."""
    return {SCENARIO_KEYS[flag]: value for flag, value in given.items() if value not in (None, [])}


def parse_dims(texts: Iterable[str]) -> dict[str, list[int]]:
    dims = defaultdict(set)
    for text in texts:
        name, sizes = _assignment("--dim", text, ",", "NAME=N, such as seq=128")
        dims[name].update(sizes)
    return {name: sorted(sizes) for name, sizes in dims.items()}


def parse_shapes(texts: Iterable[str]) -> dict[str, list[list[int]]]:
    shapes = defaultdict(list)
    for text in texts:
        name, sizes = _assignment("--shape", text, "[xX×,]", "INPUT=1x3x224x224")
        shapes[name].append(sizes)
    return dict(shapes)


def with_interpreters(
    catalog: AnyCatalog, selection: Selection, flag: str, texts: list[str]
) -> Selection:
    """Add the interpreters that a flag gives as PATH or as TARGET=PATH."""
    for_all = [text for text in texts if "=" not in text or shutil.which(text)]
    if len(for_all) > 1:
        raise BackbenchError(f"{flag}: found {len(for_all)} paths without a target; expected one")
    pythons = _parse_pythons(catalog, flag, [text for text in texts if text not in for_all])
    python = _interpreter(flag, for_all[0]) if for_all else None
    return selection.replace(python=python, pythons=selection.pythons | pythons)


def _parse_pythons(catalog: AnyCatalog, flag: str, texts: Iterable[str]) -> dict[str, str]:
    pythons = {}
    for text in texts:
        target, _, path = text.partition("=")
        if not path:
            raise BackbenchError(f"{flag}: found {text!r}; expected TARGET=PATH")
        pythons[_parse_each(flag, catalog.parse_target, [target])[0]] = _interpreter(flag, path)
    return pythons


def _parse_lengths(flag: str, texts: Iterable[str]) -> list[int]:
    lengths = set()
    for text in texts:
        # In "1,024" the comma separates no two lengths, and in "8,192" it may not.
        whole = text.replace(",", "").strip()
        if (
            re.fullmatch(r"\s*[1-9][0-9]{0,2},[1-9][0-9]{2}\s*", text)
            and int(whole).bit_count() == 1
        ):
            advice = f"write {whole} for one length, or repeat the flag for two"
            raise BackbenchError(f"{flag}: found {text!r}, which has two readings; {advice}")
        for part in text.strip().removeprefix("[").removesuffix("]").split(","):
            if not re.fullmatch(r"\s*[1-9][0-9]{0,9}\s*", part) or int(part) > MAX_TOKENS:
                expected = f"a length from 1 to {MAX_TOKENS}, or several such as 32,256"
                raise BackbenchError(f"{flag}: found {text!r}; expected {expected}")
            lengths.add(int(part))
    return sorted(lengths)


def _interpreter(flag: str, path: str) -> str:
    if not (shutil.which(path) or (sys.platform == "win32" and shutil.which(f"{path}.exe"))):
        raise BackbenchError(f"{flag}: {path} is not a program; expected a Python interpreter")
    return path


def _parse_each(flag: str, parse: Callable[[str], str], texts: Iterable[str]) -> list[str]:
    try:
        return list(dict.fromkeys(parse(part) for text in texts for part in text.split(",")))
    except ValueError as error:
        raise BackbenchError(f"{flag}: {error}") from error


def _assignment(flag: str, text: str, separator: str, expected: str) -> tuple[str, list[int]]:
    name, _, value = text.rpartition("=")
    parts = re.split(separator, value.strip().removeprefix("[").removesuffix("]"))
    if not name.strip() or not all(re.fullmatch(_SIZE, part) for part in parts):
        raise BackbenchError(f"{flag}: found {text!r}; expected {expected}")
    sizes = [int(part) for part in parts]
    if not all(0 <= size <= MAX_SIZE for size in sizes):
        raise BackbenchError(f"{flag}: found {text!r}; expected sizes from 0 to {MAX_SIZE}")
    return name.strip(), sizes
