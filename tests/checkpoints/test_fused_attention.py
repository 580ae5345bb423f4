from dataclasses import replace

import onnx
import pytest

from backbench.backends.catalog import installed
from backbench.measure.preparation import Preparer
from backbench.measure.probe import open_probe
from backbench.measure.processes import check_untimed
from backbench.measure.recording import to_record
from backbench.records.row import NO_RUN
from backbench.scenario import selection
from backbench.scenario.cases import Recipe


@pytest.mark.runtime
def test_fused_attention_runs_in_int8_and_is_as_accurate_as_the_separate_products():
    chosen = selection.parse(installed(), ["sentiment"], ["ort:cpu"], ["int8-dynamic"], samples=40)
    with open_probe(chosen) as probe:
        (case,) = probe.plan(chosen)[0].cases
        fused = replace(case, recipe=Recipe({"fused": True}))
        prepared = [Preparer(probe).prepare(one) for one in (case, fused)]
        plain, row = (to_record(check_untimed(p, probe.workspace), NO_RUN).row for p in prepared)
    graph = onnx.load(prepared[1].loadable.spec.model, load_external_data=False).graph
    assert [node.op_type for node in graph.node].count("QAttention") == 6
    assert (row.ran_precision, row.stored_weights) == ("int8", "int8")
    assert row.precision_share > 0.95
    assert row.agreement >= plain.agreement - 0.05 >= 0.85
