"""Sums of operators' times, and differences between two profiles."""

from backbench.analysis import operator_totals
from backbench.records.profiles import Op


def op(node, time_ms, *others):
    nodes = [node, *others] if node else []
    return Op(node=node, op_type="T", nodes=nodes, kernel="k", time_ms=time_ms, share=time_ms / 10)


def test_times_are_summed_by_module_and_compared_across_fusions():
    base = [
        op("/b.0/attn/q/M", 2, "/b.0/attn/A"),
        op("/b.0/attn/R", 1),
        op("/b.0/ffn/M", 6),
        op(None, 1),
    ]
    head = [op("/b.0/attn/q/M", 1), op("/b.0/attn/A", 4, "/b.0/attn/R"), op("/new", 0.5)]
    sums = {total.name: total.time_ms for total in operator_totals.by_module(base, 2)}
    assert sums == {"/b.0/ffn": 6, "/b.0/attn": 3, "(unmapped)": 1}
    assert [(d.node, d.base_ms, d.head_ms) for d in operator_totals.differences(base, head)] == [
        ("/b.0/attn/A", 3, 5),
        ("/new", None, 0.5),
        (None, 1, None),
        ("/b.0/ffn/M", 6, None),
    ]
