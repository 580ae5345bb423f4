"""`backbench profile`: what kernels map to, and what goes wrong in a reduced precision."""

import itertools
import json
import sys
from pathlib import Path

import numpy as np
import onnx
import openvino as ov
import pytest

import small_models as models
from backbench.formats.foreign import Labels
from backbench.measure.run import Progress
from backbench.measure.worker import Limits
from backbench.profiling import documents, session, totals
from backbench.profiling.records import Op
from backbench.scenario import selection
from backbench_runners.onnxruntime_kernels import steps

CPUS = ["onnxruntime:cpu", "openvino:cpu"]
SAMPLES = Path(__file__).parents[2] / "shared" / "samples" / "results"
MLP_MACS = {"/a": 8 * 64 * 128, "/d": 8 * 128 * 32}


def profile(model, targets=CPUS[:1], precisions=("fp32",), accuracy=False, **flags):
    chosen = selection.parse([str(model)], targets, list(precisions), quick=True, **flags)
    return session.profile(chosen, None, Limits(), session.Extras(accuracy, False), Progress())[0]


def macs(one):
    return {op.node: round(op.gmacs * 1e9) for op in one.ops if op.gmacs}


def test_fused_kernels_carry_their_source_nodes_work_and_precision():
    found = profile(models.mlp(), CPUS, ["fp32", "int8"])
    assert len(found) == 4
    for one in found:
        assert macs(one) == MLP_MACS
        heavy = [op for op in one.ops if op.gmacs]
        assert {(op.op_type, op.ran_precision) for op in heavy} == {("MatMul", one.precision)}
        assert sum(op.share for op in one.ops) == pytest.approx(1)
        assert {node for op in one.ops for node in op.nodes} == {"/a", "/b", "/c", "/d", "/y"}
    assert any(op.kind == "cast" and not op.nodes for op in found[1].ops)
    assert found[0].footprint.peak_rss_mib >= 0.95 * max(found[0].footprint.rss_mib)


def test_layout_changes_are_rows_of_their_own():
    for one in profile(models.cnn(), CPUS):
        assert macs(one) == {"/a": 32 * 256 * 144, "/d": 32 * 256 * 9, "/y": 320}
        added = [op for op in one.ops if op.kernel_type.startswith("Reorder")]
        assert added and all(op.kind == "layout" and op.node and not op.gmacs for op in added)


@pytest.mark.parametrize("source", models.WORKLOADS)
def test_a_workloads_work_is_all_there_once(source, plan):
    dims = models.WORKLOADS[source]
    planned = plan(f"model = '{source}'", dims=dims)
    names = {node.name for node in planned.model.outline.graph.node}
    for one in profile(source, CPUS, dims=dims):
        assert sum(macs(one).values()) == planned.contests[0].analysis.macs
        owned = [node for op in one.ops for node in op.nodes]
        assert len(owned) == len(set(owned)) and {op.node for op in one.ops} <= {None, *names}


def test_nameless_nodes_and_an_ir_are_mapped_too():
    model = onnx.load(models.mlp())
    ov.save_model(ov.convert_model("mlp.onnx"), "mlp.xml")
    for node in model.graph.node:
        node.name = ""
    onnx.save(model, "nameless.onnx")
    for one in profile("nameless.onnx", CPUS):
        assert macs(one) == {f"node_of_{name[1:]}": count for name, count in MLP_MACS.items()}
    assert macs(profile("mlp.xml", CPUS[1:])[0]) == MLP_MACS


def test_a_loops_body_and_the_profilers_own_time_are_not_counted():
    def event(name, op, start, length):
        details = {"op_name": op, "provider": "CPUExecutionProvider"}
        return {
            "cat": "Node",
            "name": f"{name}_kernel_time",
            "ts": start,
            "dur": length,
            "args": details,
        }

    events = []
    for call, slowness in enumerate((9, 9, 1, 1, 5)):
        start = 10_000 * call
        events += [event("body", "MatMul", start, 80), event("loop", "Loop", start, 105 * slowness)]
        events.append(event("view", "Reshape", start + 5000, 5))
    assert {step.name: step.time_ms for step in steps(events, False)} == {"loop": 0.1, "view": 0}


def op(node, time_ms, *others):
    nodes = [node, *others] if node else []
    return Op(node=node, op_type="T", nodes=nodes, kernel="k", time_ms=time_ms, share=time_ms / 10)


def test_sums_by_module_and_differences_across_fusions():
    base = [
        op("/b.0/attn/q/M", 2, "/b.0/attn/A"),
        op("/b.0/attn/R", 1),
        op("/b.0/ffn/M", 6),
        op(None, 1),
    ]
    head = [op("/b.0/attn/q/M", 1), op("/b.0/attn/A", 4, "/b.0/attn/R"), op("/new", 0.5)]
    sums = {total.name: total.time_ms for total in totals.by_module(base, 2)}
    assert sums == {"/b.0/ffn": 6, "/b.0/attn": 3, "(unmapped)": 1}
    assert [(d.node, d.base_ms, d.head_ms) for d in totals.differences(base, head)] == [
        ("/b.0/attn/A", 3, 5),
        ("/new", None, 0.5),
        (None, 1, None),
        ("/b.0/ffn/M", 6, None),
    ]


def test_the_emulators_times_are_estimates_that_add_up():
    (one,) = profile(models.mlp(), ["npu:emulated"], ["int16"], accuracy=True)
    assert (one.timing, one.label.endswith("(estimated)")) == ("estimated", True)
    assert one.total_ms == pytest.approx(one.latency_ms)
    assert macs(one) == MLP_MACS
    assert 20 < one.errors.layers[-1].sqnr_db < 100


def test_tensorrts_layers_map_through_their_metadata(double):
    pytest.importorskip("tensorrt_rtx")
    double("tensorrt", "nvidia")
    (one,) = profile(models.mlp(), ["tensorrt:cuda"], ["fp16"], accuracy=True)
    assert [(o.node, o.time_ms, o.ran_precision) for o in one.ops] == [
        ("/a", 1, "fp16"),
        ("/d", 2, "fp16"),
    ]
    assert not one.errors.simulated and 40 < one.errors.layers[-1].sqnr_db < 90


@pytest.mark.skipif(sys.platform == "win32", reason="coremltools has no wheel for it")
def test_core_mls_costs_are_labelled_as_estimates(double):
    double("coreml", "mac")
    (one,) = profile(models.mlp(), ["coreml:ane"], ["fp16"])
    assert (one.timing, macs(one)) == ("estimated", MLP_MACS)
    assert one.total_ms == pytest.approx(one.latency_ms)


def test_the_first_node_beyond_fp16_is_found_even_without_fp16_hardware():
    (one,) = profile(models.overflowing(), precisions=["fp16"], accuracy=True)
    layers = {layer.node: layer for layer in one.errors.layers}
    assert one.errors.fp16_overflow.node == "/square"
    assert one.errors.fp16_overflow.max_abs == pytest.approx(layers["/large"].max_abs ** 2)
    assert (layers["/large"].finite, layers["/square"].finite) == (True, False)
    assert 60 < layers["/wide"].sqnr_db < 80  # eleven bits


def test_a_mask_is_no_overflow():
    text = """m (float[1, 8] x, float[1, 8] mask) => (float[1, 8] y) {
        gaps = Sub(one, mask)
        offsets = Mul(gaps, least)
        scores = Add(x, offsets)
        y = Softmax(scores)
    }"""
    constants = {"one": np.array(1, np.float32), "least": np.array(-3e38, np.float32)}
    (one,) = profile(models.save("m.onnx", text, **constants), accuracy=True)
    assert one.errors.fp16_overflow is None
    assert "taken for a mask, in /offsets, /scores" in " ".join(one.errors.findings)


def test_layer_errors_end_at_the_runs_own_and_blame_the_coarse_layer(measure):
    w2 = models.MLP_WEIGHTS["w2"].copy()
    w2[0] = 9  # beside it, the other weights have few levels left; and its input is always 0
    b1 = np.array([-99, *models.MLP_WEIGHTS["b1"][1:]], np.float32)
    model = onnx.load(models.mlp())
    for tensor in model.graph.initializer:
        if tensor.name in ("w2", "b1"):
            tensor.CopyFrom(
                onnx.numpy_helper.from_array(w2 if tensor.name == "w2" else b1, tensor.name)
            )
    onnx.save(model, "mlp.onnx")
    (one,), (row,) = (
        profile("mlp.onnx", CPUS[:1], ["int8"], True),
        measure("mlp.onnx", CPUS[:1], ["int8"]),
    )
    assert one.errors.layers[-1].sqnr_db == pytest.approx(row.sqnr_db, abs=0.5)
    assert "/d adds the most error" in " ".join(one.errors.findings)


def test_the_command_writes_its_files_and_compares(cli):
    name = "=<b>$x$|"
    model = onnx.load(models.chain("head.onnx", 3))
    model.graph.node[0].name = name
    onnx.save(model, "head.onnx")
    models.chain("base.onnx", 1)
    case = ("-t", "ort:cpu", "-p", "fp32", "--quick", "--json")
    found = cli("profile", "head.onnx", "--against", "base.onnx", *case, "-o", "out").json
    assert {"node", "op_type", "time_ms", "share", "gmacs", "ran_precision", "case_id"} <= set(
        found["ops"][0]
    )
    assert {one["node"] for one in found["differences"] if one["base_ms"] is None} >= {"/m1", "/m2"}
    assert found["profiles"][0]["roof"]["gmacs_per_s"] > 0
    page = Path("out/index.html").read_text(encoding="utf-8")
    assert (page.count("<img"), "<b>" in page, "&lt;b&gt;" in page) == (3, False, True)
    assert f",'{name}," in Path("out/ops.csv").read_text(encoding="utf-8")
    slices = [
        e for e in json.loads(Path("out/trace.json").read_bytes())["traceEvents"] if e["ph"] == "X"
    ]
    assert [e["name"] for e in slices] == [one["node"] for one in found["ops"]]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in itertools.pairwise(slices))
    assert [path.parent.name for path in Path("results").rglob("*.*")] == ["profiles"]
    again = cli("profile", "out/profile.json", "--against", "out/profile.json", "--json").json
    assert again["ops"] == found["ops"]
    assert {one["delta_ms"] for one in again["differences"]} == {0}


def test_ab_names_the_operator_behind_a_regression(cli):
    for name, side in ("base", 1), ("head", 9):
        text = f"""m (float[1, 32, 32, 32] x) => (float[1, 32, 32, 32] y) {{
            first = Conv(x, w1)
            second = Conv<pads = {[side // 2] * 4}>(first, w2)
            y = Conv(second, w1)
        }}"""
        w1, w2 = (
            models.normal(32, 32, 1, 1, scale=0.2),
            models.normal(32, 32, side, side, scale=0.02),
        )
        models.save(f"{name}.onnx", text, w1=w1, w2=w2)
    done = cli(
        "ab",
        "base.onnx",
        "head.onnx",
        "-t",
        "ort:cpu",
        "-p",
        "fp32",
        "--threads",
        1,
        "--report",
        "out",
    )
    assert done.code == 1
    assert "32x32x32: /second (Conv, +" in Path("out/comparison.md").read_text(encoding="utf-8")


def test_trtexecs_profile_is_imported(cli):
    layers = [
        {"count": 3},
        {"name": "Reformatting CopyNode for Input Tensor 0 to conv + relu", "averageMs": 1},
        {"name": "conv + PWN(PWN(gate), mul)", "averageMs": 9, "medianMs": 2},
        {"name": "__myl_Fc_myl0_1", "averageMs": 1},
    ]
    Path("layers.json").write_text(json.dumps(layers))
    ops = cli("import", "layers.json", "--json").json["ops"]
    assert [(one["node"], one["kind"], one["share"], one["gmacs"]) for one in ops] == [
        ("conv", "layout", 0.25, None),
        ("conv", "compute", 0.5, None),
        (None, "compute", 0.25, None),
    ]
    assert [one["nodes"] for one in ops] == [[], ["conv", "gate", "mul"], []]


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="the public samples are not here")
def test_real_trtexec_profiles():
    for path in SAMPLES.glob("*profile.json"):
        (one,) = documents.read(path, Labels())
        shares = [layer["percentage"] / 100 for layer in json.loads(path.read_bytes())[1:]]
        assert [op.share for op in one.ops] == pytest.approx(shares, abs=1e-5)
