"""Which source nodes each runtime's kernels map to."""

import onnx
import pytest

import small_models as models
from marks import needs_coremltools, variants
from profiled import CPUS, MLP_MACS, macs, profile

pytestmark = pytest.mark.runtime


def test_fused_kernels_carry_their_source_nodes_work_and_precision():
    found = profile(models.mlp(), CPUS, ["fp32", "int8"])
    assert len(found) == 4
    for case in found:
        assert macs(case) == MLP_MACS
        heavy = [op for op in case.ops if op.gmacs]
        assert {(op.op_type, op.ran_precision) for op in heavy} == {("MatMul", case.precision)}
        assert sum(op.share for op in case.ops) == pytest.approx(1)
        assert {node for op in case.ops for node in op.nodes} == {"/a", "/b", "/c", "/d", "/y"}
    assert any(op.kind == "cast" and not op.nodes for op in found[1].ops)
    assert found[0].footprint.peak_rss_mib >= 0.95 * max(found[0].footprint.rss_mib)


def test_layout_changes_are_rows_of_their_own():
    for case in profile(models.cnn(), CPUS):
        assert macs(case) == {"/a": 32 * 256 * 144, "/d": 32 * 256 * 9, "/y": 320}
        added = [op for op in case.ops if op.kernel_type.startswith("Reorder")]
        assert added and all(op.kind == "layout" and op.node and not op.gmacs for op in added)


@pytest.mark.parametrize(
    ("source", "dims"),
    variants(models.WORKLOADS.items(), lambda source, _: source.endswith("vocab=99")),
)
def test_all_the_work_of_a_builtin_model_is_counted_once(source, dims, plan):
    planned = plan(f"model = '{source}'", dims=dims).cases[0]
    names = {node.name for node in planned.model.outline.graph.node}
    for case in profile(source, CPUS, dims=dims):
        assert sum(macs(case).values()) == planned.model.analyse(planned.point.shapes).macs
        owned = [node for op in case.ops for node in op.nodes]
        assert len(owned) == len(set(owned)) and {op.node for op in case.ops} <= {None, *names}


def test_nameless_nodes_and_an_ir_are_mapped_too():
    import openvino as ov

    model = onnx.load(models.mlp())
    ov.save_model(ov.convert_model("mlp.onnx"), "mlp.xml")
    for node in model.graph.node:
        node.name = ""
    onnx.save(model, "nameless.onnx")
    for case in profile("nameless.onnx", CPUS):
        assert macs(case) == {f"node_of_{name[1:]}": count for name, count in MLP_MACS.items()}
    assert macs(profile("mlp.xml", CPUS[1:])[0]) == MLP_MACS


def test_the_emulators_times_are_estimates_that_add_up():
    (case,) = profile(models.mlp(), ["npu:emulated"], ["int16"], accuracy=True)
    assert (case.timing, case.label.endswith("(estimated)")) == ("estimated", True)
    assert case.total_ms == pytest.approx(case.latency_ms)
    assert macs(case) == MLP_MACS
    assert 20 < case.errors.layers[-1].sqnr_db < 100


def test_tensorrts_layers_map_through_their_metadata(double):
    pytest.importorskip("tensorrt_rtx")
    double("tensorrt", "nvidia")
    (case,) = profile(models.mlp(), ["tensorrt:cuda"], ["fp16"], accuracy=True)
    assert [(o.node, o.time_ms, o.ran_precision) for o in case.ops] == [
        ("/a", 1, "fp16"),
        ("/d", 2, "fp16"),
    ]
    assert not case.errors.simulated and 40 < case.errors.layers[-1].sqnr_db < 90


@needs_coremltools
def test_core_mls_costs_are_labelled_as_estimates(double):
    double("coreml", "mac")
    (case,) = profile(models.mlp(), ["coreml:ane"], ["fp16"])
    assert (case.timing, macs(case)) == ("estimated", MLP_MACS)
    assert case.total_ms == pytest.approx(case.latency_ms)
