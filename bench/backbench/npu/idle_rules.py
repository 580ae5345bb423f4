"""Finds the rules of a quant_config that match a node and still change nothing."""

from collections import defaultdict

from backbench.errors import listing
from backbench.npu.config import QuantConfig, Rule
from backbench_runners.npu.program import Program
from backbench_runners.npu.steps import Step


def notes(config: QuantConfig, program: Program) -> list[str]:
    steps = {node.name: step for node, step in program.steps.items()}
    by_op = defaultdict(list)
    for step in steps.values():
        by_op[step.node.proto.op_type.casefold()].append(step)
    present = program.graph.op_types
    found = []
    for op, rule in config.op_config.items():
        causes = [_cause(rule, step) for step in by_op[op.strip().casefold()]]
        if op.strip().casefold() in present and all(causes):
            found.append(f"`op_config.{op}` has no effect: {(causes or [_cause(rule, None)])[0]}.")
    names = defaultdict(list)
    for name, rule in config.node_config.items():
        if name in program.blueprint.types and (cause := _cause(rule, steps.get(name))):
            names[cause].append(name)
    return found + [
        f"`node_config` has no effect on {len(own)} of its nodes ({listing(own, 3)}): {cause}."
        for cause, own in names.items()
    ]


def _cause(rule: Rule, step: Step | None) -> str | None:
    if step is None:
        return "constants and batch norms are folded away"
    if not rule.model_dump(exclude_none=True):
        return "the entry sets no type"
    if rule.OutputType:
        return None
    if step.unit == "exact":
        return "arithmetic on shapes and indices is never quantized"
    if step.unit == "fallback":
        return "there is no integer kernel for it, so it runs in float"
    if extra := [n for n, kind in enumerate(rule.inputs) if kind and n not in step.types]:
        return f"input {extra[0]} is not one that is quantized"
    return None
