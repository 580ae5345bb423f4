"""What `trtexec --exportTimes` writes: a list with an entry for each call."""

from pathlib import Path
from statistics import median
from typing import Annotated, Any

from pydantic import AliasChoices, Field, RootModel

from backbench.errors import BackbenchError
from backbench.formats import foreign
from backbench.formats.foreign import Fields, Labels, Results
from backbench.precisions import AS_BUILT, parse_precision
from backbench.validation import validate

_Ms = Annotated[float, Field(ge=0, lt=1e9)]


class _Call(Fields):
    latency: _Ms = Field(alias="latencyMs", gt=0)
    compute: _Ms = Field(alias="computeMs")
    upload: _Ms = Field(0, validation_alias=AliasChoices("h2dMs", "inMs"))
    download: _Ms = Field(0, validation_alias=AliasChoices("d2hMs", "outMs"))


class _Calls(RootModel[list[_Call]]):
    pass


def precision_of(labels: Labels) -> str:
    try:
        return parse_precision(labels.precision or AS_BUILT)
    except ValueError as error:
        raise BackbenchError(f"--precision: {error}") from error


def read(document: Any, path: Path, labels: Labels) -> Results:
    calls = validate(document, _Calls, path).root
    latencies = [call.latency for call in calls]
    # With --noDataTransfers they are 0, which means that they were not timed.
    upload, download = (median(getattr(c, key) for c in calls) for key in ("upload", "download"))
    case = foreign.case(
        latencies,
        scenario=labels.scenario or path.stem,
        target="tensorrt:cuda",
        precision=precision_of(labels),
        latency_ms=median(latencies),
        min_ms=min(latencies),
        max_ms=max(latencies),
        samples=len(calls),
        upload_ms=upload or None,
        compute_ms=median(call.compute for call in calls) or None,
        download_ms=download or None,
        recipe="timed by trtexec" + ", without the copies" * (not upload and not download),
        reason_code="no_reference",
        reason="no accuracy figure: trtexec's file holds only times",
    )
    return Results(
        tool="trtexec", machine=foreign.machine(labels.machine), cases=[case], versions={}
    )
