"""Traces a node's error back to its cause, which is often another node."""

from backbench.errors import listing
from backbench.npu.records import NodeRecord
from backbench_runners.npu.program import Program

_JUMP = 100
_HOPS = 16
_HARMFUL_DB = 30.0
_NOTABLE_SHARE = 0.01


def _peak(program: Program, name: str) -> float:
    own = program.blueprint.ranges.get(name)
    return max(-own.low, own.high) if own else 0.0


def of_range(program: Program, name: str) -> str | None:
    """The node at which the range jumped a hundredfold, if a tensor's range comes from one."""
    peak = _peak(program, name)
    for _ in range(_HOPS):
        if not (maker := program.graph.makers.get(name)):
            return None
        name = max(maker.reads, key=lambda read: _peak(program, read), default="")
        if peak > _JUMP * (_peak(program, name) or 1):
            return maker.name
        if _peak(program, name) < peak / 4:
            return None
    return None


def findings(program: Program, nodes: list[NodeRecord]) -> list[str]:
    """What to look at first."""
    judged = [node for node in nodes if node.alone_sqnr_db is not None and node.unit == "integer"]
    ranked = sorted(judged, key=lambda node: node.alone_sqnr_db or 0)
    harmful = [node for node in ranked if (node.alone_sqnr_db or 0) < _HARMFUL_DB]
    found = []
    for origin in list(dict.fromkeys(filter(None, (node.range_from for node in harmful))))[:3]:
        victims = [node for node in harmful if node.range_from == origin]
        maker = next(node for node in program.graph.nodes if node.name == origin)
        sources = _inputs_behind(program, maker.outputs[0])
        telling = 0 < len(sources) < len(program.graph.inputs)
        source = f", which follows from {listing(sources)} alone," * telling
        found.append(
            f"{origin}{source} stretches the range to {_peak(program, maker.outputs[0]):.3g}. "
            "On that scale "
            f"{victims[0].zeroed_share:.1%} of the values at {victims[0].node} become zero"
            + (f"; {len(victims)} nodes suffer this way." if len(victims) > 1 else ".")
        )
    for node in ranked[:1]:
        found.append(f"{node.node} has the largest error alone: SQNR {node.alone_sqnr_db:.1f} dB.")
    if clipped := [node for node in harmful if (node.saturated_share or 0) >= _NOTABLE_SHARE]:
        worst = max(node.saturated_share or 0 for node in clipped)
        found.append(
            f"Up to {worst:.1%} of the values saturate at {listing((n.node for n in clipped), 3)}. "
            "The thresholds are too low for this sample: calibrate on more, or clip less."
        )
    limit = program.blueprint.accumulator_bits
    if limit and (over := [node for node in nodes if (node.accumulator_bits or 0) > limit]):
        found.append(f"Sums saturate at {limit} bits in {listing(node.node for node in over)}.")
    return found


def _inputs_behind(program: Program, name: str) -> list[str]:
    graph, wanted = program.graph, {name}
    for node in reversed(graph.nodes):
        if wanted.intersection(node.outputs):
            wanted.update(graph.data.intersection(node.reads))
    return [name for name in graph.inputs if name in wanted]
