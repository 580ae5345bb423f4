"""Works out what a case is compiled with: the device's profile, and each node's types."""

import dataclasses
import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from backbench.backends.npu.config import LoadedConfig, QuantConfig, Rule, Subgraph, read, uniform
from backbench.backends.npu.records import DeviceProfile
from backbench.errors import BackbenchError
from backbench.files import content_key
from backbench.models.model import Model
from backbench.validation import read_toml
from backbench.wording import listing, suggest, tally
from backbench_runners.npu import runner
from backbench_runners.npu.nodes import Node, nodes_of
from backbench_runners.npu.spec import NodeTypes

if TYPE_CHECKING:
    from backbench.backends.npu.backend import NpuOptions

_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Assignment:
    config: QuantConfig
    types: dict[str, NodeTypes]
    matched: dict[str, int]
    """How many entries of node_config found their node, by operator type."""
    unmatched: list[str]
    """The names in node_config and subgraph_config that the model lacks."""
    notes: list[str]


@dataclass(frozen=True)
class NpuSetup:
    assignment: Assignment
    device: DeviceProfile
    calibration_samples: int | None

    @property
    def digest(self) -> str:
        return content_key(self.assignment.config.document(), self.device.model_dump())


class NpuSetups:
    def __init__(self, options: "NpuOptions", folder: Path, config_flag: str | None) -> None:
        self._config_path = Path(config_flag).expanduser() if config_flag else None
        if options.quant_config and not config_flag:
            self._config_path = folder / Path(options.quant_config).expanduser()
        self._device = DeviceProfile()
        if options.device_profile:
            path = folder / Path(options.device_profile).expanduser()
            if not path.is_file():
                raise BackbenchError(f"{path}: no such file (the device profile)")
            self._device = read_toml(path, "a device profile", DeviceProfile)
        self._calibration_samples = options.calibration_samples
        self._known: dict[tuple[str, str], NpuSetup] = {}

    def find(self, model: Model, precision: str) -> NpuSetup | None:
        """Return the setup of a model in a precision, or None if the NPU can't run it."""
        if model.outline is None or precision not in runner.PRECISIONS:
            return None
        if (key := (model.digest, precision)) not in self._known:
            if precision != "config":
                loaded = uniform(precision)
            elif self._config_path:
                loaded = read(self._config_path)
            else:
                return None
            assignment = assign(loaded, nodes_of(model.outline))
            if missing := assignment.unmatched:
                _log.warning(
                    "%s: %d of its names match no node of %s: %s",
                    *(loaded.origin, len(missing), model.source, listing(missing)),
                )
            self._known[key] = NpuSetup(assignment, self._device, self._calibration_samples)
        return self._known[key]


def assign(loaded: LoadedConfig, nodes: list[Node]) -> Assignment:
    """Apply a quant_config's rules to the nodes, and tell which rules matched."""
    config, by_name = loaded.config, {node.name: node for node in nodes}
    types = dict.fromkeys(by_name, NodeTypes(config.settings.all_node_type or "int8"))
    rules: dict[str, tuple[Rule, list[str]]] = {}
    for op, rule in config.op_config.items():
        alike = [n.name for n in nodes if n.proto.op_type.casefold() == op.strip().casefold()]
        rules[f"op_config.{op}"] = rule, alike
    known = {name for node in nodes for name in (node.name, *node.reads, *node.outputs)}
    unmatched = [name for name in config.node_config if name not in by_name]
    for label, subgraph in config.subgraph_config.items():
        unmatched += [name for name in (*subgraph.inputs, *subgraph.outputs) if name not in known]
        rules[f"subgraph_config.{label}"] = Rule(qtype=subgraph.qtype), _between(subgraph, nodes)

    own = [(rule, [name]) for name, rule in config.node_config.items() if name in by_name]
    decider: dict[str, Rule] = {}
    for rule, names in (*rules.values(), *own):
        for name in names:
            types[name] = _overlaid(types[name], rule)
            if rule.qtype:
                decider[name] = rule
    sections = {key.partition(".")[0] for key, (_, names) in rules.items() if names}
    if not own and "subgraph_config" not in sections:
        _refuse_if_for_another_model(loaded, bool(sections), unmatched, nodes)

    notes = list(loaded.notes)
    for key, (rule, names) in rules.items():
        if not names:
            notes.append(f"`{key}` has no effect: it matches no node.")
        elif not rule.OutputType and all(decider.get(name, rule) is not rule for name in names):
            notes.append(f"`{key}` has no effect: rules of higher precedence set all its nodes.")
    return Assignment(
        config=config,
        types=types,
        matched=tally(by_name[names[0]].op for _, names in own),
        unmatched=list(dict.fromkeys(unmatched)),
        notes=notes,
    )


def _overlaid(below: NodeTypes, rule: Rule) -> NodeTypes:
    """Apply a rule over those of lower precedence. Its qtype replaces all their input types."""
    types = NodeTypes(rule.qtype, output=below.output) if rule.qtype else below
    if any(rule.inputs):
        earlier = types.inputs or [None] * len(rule.inputs)
        inputs = [new or old for new, old in zip(rule.inputs, earlier, strict=True)]
        types = dataclasses.replace(types, inputs=inputs)
    return dataclasses.replace(types, output=rule.OutputType) if rule.OutputType else types


def _between(subgraph: Subgraph, nodes: list[Node]) -> list[str]:
    """List the nodes on a path from the inputs to the outputs. Each end is a node or a tensor."""
    after = _reached(nodes, subgraph.inputs, lambda n: n.reads, lambda n: n.outputs)
    before = _reached(reversed(nodes), subgraph.outputs, lambda n: n.outputs, lambda n: n.reads)
    return [node.name for node in nodes if node in after and node in before]


def _reached(
    nodes: Iterable[Node],
    starts: list[str],
    near: Callable[[Node], Iterable[str]],
    far: Callable[[Node], Iterable[str]],
) -> set[Node]:
    ordered, found = list(nodes), set()
    tensors = set(starts) - {node.name for node in ordered}
    for node in ordered:
        if node.name in starts or tensors.intersection(near(node)):
            found.add(node)
            tensors.update(filter(None, far(node)))
    return found


def _refuse_if_for_another_model(
    loaded: LoadedConfig, matches_an_op: bool, unmatched: list[str], nodes: list[Node]
) -> None:
    """Raise the error that fits a config in which no node or subgraph matches the model."""
    config = loaded.config
    if unmatched:
        first, count = unmatched[0], len(set(unmatched))
        cause = f"the model has none of the {count} that it names, such as {first!r}; "
        cause += suggest(first, (node.name for node in nodes))
    elif config.subgraph_config:
        cause = "none lies between a subgraph's inputs and outputs"
    elif config.op_config and not matches_an_op and not config.settings.all_node_type:
        op = next(iter(config.op_config))
        cause = f"the model has no {op!r}; {suggest(op, sorted({node.op for node in nodes}))}"
    else:
        return
    raise BackbenchError(f"{loaded.origin}: matches no node: {cause}")
