"""A quant_config, which has types for a graph's nodes but not the graph."""

from pathlib import Path

from backbench.errors import BackbenchError
from backbench.inspection.records import Inspection, tally
from backbench.npu import config

FORMAT = "quant_config"


def read(path: Path) -> Inspection:
    loaded = config.read(path)
    found = loaded.config
    if not found.model_fields_set:
        raise BackbenchError(f"{path}: found an empty table; expected a quant_config")
    return Inspection(
        format=FORMAT,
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


def _describe(rule: config.Rule) -> str:
    fields = rule.model_dump(exclude_none=True)
    return ", ".join(kind if key == "qtype" else f"{key} {kind}" for key, kind in fields.items())
