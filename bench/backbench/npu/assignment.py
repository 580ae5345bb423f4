"""Applies a quant_config's rules to a graph's nodes, and tells which rules matched."""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from backbench.errors import BackbenchError, suggest
from backbench.npu.config import LoadedConfig, Rule, Subgraph
from backbench_runners.npu.blueprint import NodeTypes
from backbench_runners.npu.nodes import Node


@dataclass(frozen=True, kw_only=True)
class Assignment:
    loaded: LoadedConfig
    types: dict[str, NodeTypes]
    matched: dict[str, int]
    """How many entries of node_config found their node, by operator type."""
    unmatched: list[str]
    """The names in node_config and subgraph_config that the model lacks."""
    notes: list[str]


def assign(loaded: LoadedConfig, nodes: list[Node]) -> Assignment:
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
            decider |= {name: rule} if rule.qtype else {}
    _require_a_match(loaded, rules, bool(own), unmatched, by_name)

    notes = list(loaded.notes)
    for key, (rule, names) in rules.items():
        if not names:
            notes.append(f"`{key}` has no effect: it matches no node.")
        elif not rule.OutputType and all(decider.get(name, rule) is not rule for name in names):
            notes.append(f"`{key}` has no effect: rules of higher precedence set all its nodes.")
    return Assignment(
        loaded=loaded,
        types=types,
        matched=dict(Counter(by_name[names[0]].op for _, names in own).most_common()),
        unmatched=list(dict.fromkeys(unmatched)),
        notes=notes,
    )


def _overlaid(below: NodeTypes, rule: Rule) -> NodeTypes:
    """A qtype replaces all that lower rules said of the inputs."""
    types = NodeTypes(rule.qtype, output=below.output) if rule.qtype else below
    if any(rule.inputs):
        earlier = types.inputs or [None] * len(rule.inputs)
        inputs = [new or old for new, old in zip(rule.inputs, earlier, strict=True)]
        types = dataclasses.replace(types, inputs=inputs)
    return dataclasses.replace(types, output=rule.OutputType) if rule.OutputType else types


def _between(subgraph: Subgraph, nodes: list[Node]) -> list[str]:
    """The nodes on a path from the inputs to the outputs. Each end is a node or a tensor."""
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


def _require_a_match(
    loaded: LoadedConfig,
    rules: dict[str, tuple[Rule, list[str]]],
    names_a_node: bool,
    unmatched: list[str],
    by_name: dict[str, Node],
) -> None:
    """A config none of whose names is in the model was written for another one."""
    config = loaded.config
    hits = {key.partition(".")[0] for key, (_, names) in rules.items() if names}
    if names_a_node or "subgraph_config" in hits:
        return
    if unmatched:
        count = len(set(unmatched))
        raise BackbenchError(
            f"{loaded.origin}: matches no node: the model has none of the {count} that it names, "
            f"such as {unmatched[0]!r}; {suggest(unmatched[0], by_name)}"
        )
    if config.subgraph_config:
        raise BackbenchError(
            f"{loaded.origin}: matches no node: none lies between a subgraph's inputs and outputs"
        )
    if config.op_config and not hits and not config.settings.all_node_type:
        op, present = next(iter(config.op_config)), sorted({n.op for n in by_name.values()})
        raise BackbenchError(
            f"{loaded.origin}: matches no node: the model has no {op!r}; {suggest(op, present)}"
        )
