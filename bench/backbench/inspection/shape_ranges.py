"""Paddle Inference's shape ranges for TensorRT. The file lists every tensor, and marks no input."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from google.protobuf import text_format

from backbench.errors import BackbenchError, listing, suggest
from backbench.inspection.protos import message_class
from backbench.inspection.records import Inspection, Tensor

FORMAT = "shape_range"
_LISTS = ("min_shape", "max_shape", "opt_shape", "min_value", "max_value", "opt_value")
_File = message_class(
    {
        "File": {"shape_range_info": (1, "Range*")},
        "Range": {"name": (1, "str")} | {name: (at, "int*") for at, name in enumerate(_LISTS, 2)},
    }
)
_GENERATED = re.compile(r"\.|tmp|_(\d+|weights?|bias|offset|scale|mean|variance)$")


def read(text: str, path: Path, inputs: list[str]) -> Inspection:
    try:
        entries = text_format.Parse(text, _File()).shape_range_info
    except text_format.ParseError as error:
        where = re.sub(r"^(\d+):(\d+) : ('.*': )?", r"line \1, column \2: ", str(error))
        raise BackbenchError(f"{path}: not a whole shape-range file: {where[:300]}") from error
    ranges = {entry.name: entry for entry in entries}
    for name, count in Counter(entry.name for entry in entries).most_common(1):
        if count > 1:
            raise BackbenchError(f"{path}: the tensor {name!r} appears twice")
    likely = [name for name in ranges if not _GENERATED.search(name)]
    tensors = []
    for name in inputs:
        if not (entry := ranges.get(name)):
            raise BackbenchError(
                f"{path}: no tensor is {name!r}; {suggest(name, likely or ranges)}"
            )
        tensors.append(ranged(name, entry.min_shape, entry.opt_shape, entry.max_shape, str(path)))
    hint = f" By their names, they may be: {listing(likely, 8)}." * bool(likely)
    return Inspection(
        format=FORMAT,
        inputs=tensors,
        details={
            "tensors": len(ranges),
            "dynamic_tensors": sum(one.min_shape != one.max_shape for one in entries),
            "likely_inputs": likely,
        },
        notes=[f"The file doesn't mark its inputs; name them with --input.{hint}"] * (not inputs),
    )


def ranged(
    name: str, low: Iterable[int], opt: Iterable[int], high: Iterable[int], origin: str
) -> Tensor:
    low, opt, high = list(low), list(opt), list(high)
    ordered = all(0 <= a <= b <= c for a, b, c in zip(low, opt, high, strict=False))
    if not ordered or not len(low) == len(opt) == len(high):
        found = f"{name!r} has min {low}, opt {opt} and max {high}"
        raise BackbenchError(f"{origin}: {found}; expected one rank, and min <= opt <= max")
    return Tensor(name=name).within(low, high, opt=opt)
