"""Outputs of every kind, from the real runtimes, against what NumPy computes."""

import json
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import odd_outputs
import small_models
from backbench.measure import outputs
from backbench_runners.output_parts import flatten
from backbench_runners.tensor_files import write_tensors
from odd_outputs import CLASSES, W

ORT, OPENVINO, NPU = "onnxruntime:cpu", "openvino:cpu", "npu:emulated"


def saved(row):
    with np.load(row.outputs_file, allow_pickle=False) as archive:
        return dict(archive)


def test_a_list_that_int8_destroys_misses_the_gate(measure):
    rows = {
        row.target: row for row in measure(odd_outputs.drowned_list(), [ORT, OPENVINO], ["int8"])
    }
    row, refused = rows[ORT], rows[OPENVINO]
    assert (row.status, row.cosine, row.unjudged_outputs) == ("inaccurate", 0, None)
    assert row.reason.endswith("in output 'states'")
    parts = saved(row)
    assert (parts["states[length]"], parts["states[1]"].any()) == (2, False)
    assert small_models.sqnr_db(parts["states[0]"], parts["x"] @ W) > 25
    assert (refused.status, "has a sequence" in refused.reason) == ("skipped", True)


@pytest.mark.parametrize(("target", "precision"), [(ORT, "fp32"), (NPU, "int8")])
def test_a_classifiers_names_and_maps_are_judged_and_saved(measure, target, precision):
    (row,) = measure(odd_outputs.classifier(), [target], [precision])
    parts = saved(row)
    assert (row.unjudged_outputs, list(parts["chances[keys]"])) == (None, sorted(CLASSES))
    scores = np.exp(parts["x"] @ W)
    want = (scores / scores.sum(1, keepdims=True))[:, np.argsort(CLASSES)].ravel()
    got = parts["chances[values]"].ravel()
    equal_names = np.mean(parts["label"] == np.array(CLASSES)[scores.argmax(1)])
    cosine = min(got @ want / np.linalg.norm(got) / np.linalg.norm(want), equal_names)
    assert row.cosine == pytest.approx(cosine, abs=1e-6) and cosine > 0.8


def test_bfloat16_and_text_are_read_from_both_runtimes(measure):
    nodes = """half = Cast<to = 16>(x)
        best = ArgMax<axis = 1, keepdims = 0>(y)
        label = Gather(names, best)"""
    names = np.array([f"größe {index}" for index in range(16)], object)
    model = odd_outputs.save("m.onnx", "bfloat16[8, 64] half, string[8] label", nodes, names=names)
    for row in measure(model, [ORT, OPENVINO]):
        assert (row.status, row.reason, row.unjudged_outputs) == ("ok", None, None)
        parts = saved(row)
        np.testing.assert_allclose(parts["half"], parts["x"], rtol=2**-7)
        assert list(parts["label"]) == list(names[(parts["x"] @ W).argmax(1)])


def test_what_is_not_judged_is_named_and_not_recommended(cli):
    nodes = "noise = RandomNormalLike(y)\n none = SequenceEmpty()"
    odd_outputs.save("m.onnx", "float[8, 16] noise, seq(float[]) none", nodes)
    small_models.samples("data", x=[small_models.normal(8, 64, seed=seed) for seed in range(8)])
    Path("s.toml").write_text(
        "model = 'm.onnx'\ndata = 'data'\naccuracy = {samples = 8, min_cosine = 0.9}"
    )
    ran = cli("run", "s.toml", "-t", ORT, "-p", "int8", "--quick", "--json")
    document = json.loads(ran.stdout)
    ((row,), (advice,)) = document["cases"], document["recommendations"]
    assert (row["status"], row["reason_code"], advice["case_id"]) == ("ok", "random_outputs", None)
    assert (row["unjudged_outputs"], row["accuracy_samples"]) == ("noise, none", 4)
    shown = " ".join(cli("report").stdout.split())
    for words in "'noise' is random", "'none' is empty", "asks for 8, but it is judged on the 4":
        assert words in row["reason"] and words in shown


def test_a_variant_with_other_labels_misses_the_gate(measure):
    nodes = "best = ArgMax<axis = 1, keepdims = 0>(y)\n label = Add(best, first)"
    for name, first in ("source", 1000), ("shifted", 1001):
        odd_outputs.save(f"{name}.onnx", "int64[8] label", nodes, first=np.array(first))
    Path("s.toml").write_text("model = 'source.onnx'\nvariant.shifted.model = 'shifted.onnx'")
    (row,) = (row for row in measure("s.toml") if row.variant)
    assert (row.variant, row.status, row.cosine) == ("shifted", "inaccurate", 0)


def test_a_change_between_two_sides_names_what_it_leaves_out():
    def side(name, **values):
        write_tensors(f"{name}.npz", flatten(values))
        source = SimpleNamespace(
            inputs=(), outputs=tuple(values), random_outputs={"noise"}, outline=None, assembly=None
        )
        case = SimpleNamespace(source=source, samples=[SimpleNamespace(tensors=dict)])
        return SimpleNamespace(case=case, first_outputs=f"{name}.npz")

    base = side("base", states=[np.array([3.0, 4])], boxes=np.ones(2), noise=0.1, gone=1.0)
    head = side("head", states=[np.array([4.0, 3])], boxes=np.ones(3), noise=0.2)
    moved = outputs.change(base, head)
    assert (moved.cosine, moved.max_abs_err) == pytest.approx((24 / 25, 1))
    assert moved.left_out == (
        "output 'boxes' has another size or kind in head; output 'noise' is random; "
        "output 'gone' is on one side only"
    )
