"""What `trtexec --exportProfile` writes: a count of calls, then an entry for each layer."""

from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, RootModel

from backbench.errors import BackbenchError
from backbench.formats import foreign, trtexec_times
from backbench.formats.foreign import Fields, Labels
from backbench.models.cache import content_key
from backbench.profiling.attribution import attribute
from backbench.profiling.records import Profile
from backbench.validation import validate
from backbench_runners.protocol import Step
from backbench_runners.trt.layers import origins

_Ms = Annotated[float, Field(ge=0, lt=1e9)]


class _Layer(Fields):
    name: str
    average: _Ms = Field(alias="averageMs")
    median: _Ms | None = Field(None, alias="medianMs")


class _Layers(RootModel[list[_Layer]]):
    pass


def is_one(document: Any) -> bool:
    first = document[0] if isinstance(document, list) and document else None
    return isinstance(first, dict) and bool({"count", "averageMs"} & set(first))


def read(document: list[Any], path: Path, labels: Labels) -> Profile:
    if not (layers := validate(document["count" in document[0] :], _Layers, path).root):
        raise BackbenchError(f"{path}: the profile has no layers")
    steps = [
        Step(
            name=layer.name,
            op_type=None,
            time_ms=layer.average if layer.median is None else layer.median,
            origins=origins(layer.name),
        )
        for layer in layers
    ]
    case = labels.scenario or path.stem, "tensorrt:cuda", trtexec_times.precision_of(labels)
    return Profile(
        scenario=case[0],
        target=case[1],
        precision=case[2],
        shape="",
        variant="",
        case_id="/".join(case),
        run_id=f"imported-{content_key(document, case)[:16]}",
        machine_id=foreign.machine(labels.machine).machine_id,
        status="ok",
        timing="measured",
        ops=attribute(steps, None),
    )
