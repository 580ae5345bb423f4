"""The quant_config format of the Horizon and D-Robotics compilers, and the files that hold it."""

import re
import reprlib
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any, Self

import jsonc
from pydantic import BeforeValidator, Field, model_validator
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError
from ruamel.yaml.events import AliasEvent, CollectionEndEvent, CollectionStartEvent, ScalarEvent

from backbench import file_kinds, parser_limits
from backbench.errors import BackbenchError
from backbench.records.inspection import Inspection
from backbench.validation import LIST, StrictTable, folded, keys, read_text, rekeyed, validate
from backbench.wording import suggest, tally
from backbench_runners.npu.spec import BITS, DUAL

METRICS = ("cosine-similarity", "mse", "mae", "mre", "sqnr", "chebyshev")
_MAX_MIB = 16
_MAX_YAML_VALUES = 250_000
_MAX_BINS = 2**16
_ALIASES = {"fp16": "float16", "fp32": "float32", "cosine": "cosine-similarity"}
_INPUT_KEY = re.compile(r"input(?:type)?(\d{1,3})")
_CALIBRATION_KEYS = ("calibration_type", "max_percentile", "per_channel", "optimization")


def _one_of(what: str, known: Collection[str]) -> BeforeValidator:
    def parse(value: Any) -> str:
        spelling = folded(value).replace("_", "-") if isinstance(value, str) else ""
        if (name := _ALIASES.get(spelling, spelling)) not in known:
            raise ValueError(f"unknown {what} {reprlib.repr(value)}; {suggest(spelling, known)}")
        return name

    return BeforeValidator(parse)


TensorType = Annotated[str, _one_of("type", BITS)]
NodeType = Annotated[str, _one_of("type", [*BITS, DUAL])]
MethodName = Annotated[str, _one_of("method", ("max", "kl"))]
Bins = Annotated[int, Field(ge=128, le=_MAX_BINS)]


class _Section(StrictTable):
    @model_validator(mode="before")
    @classmethod
    def _in_any_case(cls, table: Any) -> Any:
        known = {(field.alias or name).casefold() for name, field in cls.model_fields.items()}
        return rekeyed(table, lambda key: folded(key) if folded(key) in known else key)


class Activation(_Section):
    """How activations are calibrated. Each key holds a list of candidates."""

    calibration_type: Annotated[list[MethodName], *LIST] = ["max"]
    max_percentile: Annotated[list[Annotated[float, Field(ge=0.5, le=1)]], *LIST] = [1.0]
    num_bin: Annotated[list[Bins], *LIST] = [1024]
    max_num_bin: Annotated[list[Bins], *LIST] = [16384]
    per_channel: Annotated[list[bool], *LIST] = [False]
    asymmetric: Annotated[list[bool], *LIST] = [False]

    @property
    def needs_histograms(self) -> bool:
        return "kl" in self.calibration_type or min(self.max_percentile) < 1

    @model_validator(mode="after")
    def _is_searchable(self) -> Self:
        if "max_num_bin" in self.model_fields_set and max(self.num_bin) > min(self.max_num_bin):
            raise ValueError(f"num_bin ({max(self.num_bin)}) is above max_num_bin")
        if len(self.max_percentile) + len(self.num_bin) * len(self.max_num_bin) > 64:
            raise ValueError("has more than 64 candidate thresholds")
        return self


class Search(_Section):
    metric: Annotated[str, _one_of("metric", METRICS)] = METRICS[0]


class BiasCorrection(Search):
    num_sample: Annotated[int, Field(ge=1)] | None = None


class Weight(_Section):
    bias_correction: BiasCorrection | None = None


class Settings(_Section):
    all_node_type: NodeType | None = None
    model_output_type: TensorType = "float32"
    activation: Activation = Activation()
    weight: Weight = Weight()
    modelwise_search: Search | None = None
    layerwise_search: Search | None = None


class Rule(StrictTable):
    """An entry of op_config or node_config."""

    qtype: NodeType | None = None
    InputType0: TensorType | None = None
    InputType1: TensorType | None = None
    InputType2: TensorType | None = None
    InputType3: TensorType | None = None
    OutputType: TensorType | None = None

    @model_validator(mode="before")
    @classmethod
    def _in_any_spelling(cls, table: Any) -> Any:
        def parse(key: str) -> str:
            if match := _INPUT_KEY.fullmatch(folded(key)):
                return f"InputType{match[1]}"
            return {"qtype": "qtype", "outputtype": "OutputType"}.get(folded(key), key)

        return rekeyed(table, parse)

    @property
    def inputs(self) -> list[str | None]:
        return [self.InputType0, self.InputType1, self.InputType2, self.InputType3]


class Subgraph(_Section):
    inputs: Annotated[list[str], *LIST]
    outputs: Annotated[list[str], *LIST]
    qtype: NodeType


def _op_spellings(table: Any) -> Any:
    rekeyed(table, folded)  # for its check alone: the user's spelling is kept
    return table


class QuantConfig(_Section):
    settings: Settings = Field(Settings(), alias="model_config")
    op_config: Annotated[dict[str, Rule], BeforeValidator(_op_spellings)] = {}
    subgraph_config: Annotated[dict[str, Subgraph], keys(str)] = {}
    node_config: Annotated[dict[str, Rule], keys(str)] = {}

    def document(self) -> dict[str, Any]:
        """Write the config as the vendor's compiler reads it, with no list around one candidate."""
        document = self.model_dump(by_alias=True, exclude_unset=True, exclude_none=True)
        activation = document.get("model_config", {}).get("activation", {})
        activation |= {key: values[0] for key, values in activation.items() if len(values) == 1}
        return document


@dataclass(frozen=True)
class LoadedConfig:
    config: QuantConfig
    origin: str
    notes: list[str] = field(default_factory=list)
    included: Path | None = None
    """The JSON file that a compiler's YAML names."""


def uniform(precision: str) -> LoadedConfig:
    """Return the config that the precision int8, int16 or dual-int16 stands for."""
    config = QuantConfig.model_validate({"model_config": {"all_node_type": precision}})
    return LoadedConfig(config, precision)


def read(path: Path) -> LoadedConfig:
    try:
        if path.suffix.casefold() in (".yaml", ".yml"):
            return _read_compiler_file(path)
        return LoadedConfig(_parse_json(_text(path), path), str(path))
    except RecursionError as error:
        raise BackbenchError(f"{path}: nested too deeply to be a quant_config") from error


def _text(path: Path) -> str:
    if not path.is_file():
        raise BackbenchError(f"{path}: no such file (the quant_config)")
    if file_kinds.by_content(path):
        raise BackbenchError(file_kinds.explain(path, "a quant_config", ""))
    return read_text(path, "a quant_config", _MAX_MIB)


def _parse_json(text: str, path: Path) -> QuantConfig:
    def table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        for key, count in Counter(key for key, _ in pairs).most_common(1):
            if count > 1:
                raise BackbenchError(f"{path}: the key {key!r} appears twice; merge the two")
        return dict(pairs)

    parser_limits.check_json_with_comments(text, path)
    try:
        document = jsonc.loads(text, object_pairs_hook=table)
    except jsonc.JSONDecodeError as error:  # its line numbers don't count the comments
        near = " ".join(error.doc[max(error.pos - 60, 0) : error.pos + 30].split())
        raise BackbenchError(f"{path}: not valid JSON: {error.msg}, near `{near}`") from error
    except ValueError as error:
        raise BackbenchError(f"{path}: not valid JSON: {error}") from error
    return validate(document, QuantConfig, path)


def _check_yaml(text: str, path: Path) -> None:
    """Check the depth and the size before anything is built. An alias counts as all it repeats."""
    values = 0
    sizes: dict[str | None, int] = {}
    opened: list[tuple[str | None, int]] = []
    for event in YAML(typ="safe", pure=True).parse(text):
        if isinstance(event, CollectionStartEvent):
            opened.append((event.anchor, values))
            values += 1
        elif isinstance(event, CollectionEndEvent):
            anchor, before = opened.pop()
            sizes[anchor] = values - before
        elif isinstance(event, AliasEvent):
            values += sizes.get(event.anchor, 1)
        elif isinstance(event, ScalarEvent):
            values += 1
        if len(opened) > parser_limits.MAX_DEPTH:
            raise parser_limits.too_deep(path)
        if values > _MAX_YAML_VALUES:
            limit = f"at most {_MAX_YAML_VALUES:,} values, with all that its aliases repeat"
            raise parser_limits.LimitError(f"{path}: a YAML file holds {limit}")


def _read_compiler_file(path: Path) -> LoadedConfig:
    try:
        _check_yaml(text := _text(path), path)
        document = YAML(typ="safe", pure=True).load(text)
    except (TypeError, ValueError, YAMLError) as error:
        cause = " ".join(str(error).partition("To suppress")[0].split())
        raise BackbenchError(f"{path}: not valid YAML: {cause}") from error
    section = document.get("calibration_parameters") if isinstance(document, dict) else None
    if not isinstance(section, dict) or (given := section.get("quant_config")) is None:
        raise BackbenchError(f"{path}: found no `calibration_parameters.quant_config`")
    other = None
    if not isinstance(given, str):
        config = validate(given, QuantConfig, path)
    elif given.lstrip().startswith("{"):
        config = _parse_json(given, path)
    else:
        other = path.parent / Path(given).expanduser()
        config = _parse_json(_text(other), other)
    notes = [
        f"`calibration_parameters.{key}` has no effect: only the quant_config beside it is read."
        for key in _CALIBRATION_KEYS
        if key in section
    ]
    return LoadedConfig(config, str(path), notes, other)


def inspect(path: Path) -> Inspection:
    """Describe a quant_config, which has types for a graph's nodes but not the graph."""
    loaded = read(path)
    found = loaded.config
    if not found.model_fields_set:
        raise BackbenchError(f"{path}: found an empty table; expected a quant_config")
    return Inspection(
        format="quant_config",
        details={
            "all_node_type": found.settings.all_node_type,
            "model_output_type": found.settings.model_output_type,
            "calibration": found.document().get("model_config", {}).get("activation"),
            "op_types": {op: _describe(rule) for op, rule in found.op_config.items()},
            "subgraphs": len(found.subgraph_config),
            "nodes": len(found.node_config),
            "node_types": tally(map(_describe, found.node_config.values())),
        },
        notes=loaded.notes,
    )


def _describe(rule: Rule) -> str:
    fields = rule.model_dump(exclude_none=True)
    return ", ".join(kind if key == "qtype" else f"{key} {kind}" for key, kind in fields.items())
