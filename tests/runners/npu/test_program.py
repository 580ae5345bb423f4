"""Whole models on the emulator, against ONNX Runtime and against plain integer sums."""

import numpy as np
import pytest

from backbench.backends.npu.audit import Auditor
from backbench.models import builtin
from npu_oracle import COMPILES_KERNELS
from npu_programs import compiled, everything, in_float, sqnr_db
from small_models import cnn, embedding, normal, save

pytestmark = COMPILES_KERNELS


def quantized(values, threshold, bits):
    scale = np.float64(threshold) / (2 ** (bits - 1) - 1)
    steps = np.rint(values / scale).clip(-(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return steps.astype(np.int64), scale


@pytest.mark.parametrize(
    ("precision", "bits", "weight_bits"), [("int8", 8, 8), ("int16", 16, 8), ("dual-int16", 16, 16)]
)
def test_two_layers_equal_plain_integer_sums(precision, bits, weight_bits):
    weights = {"u": normal(2048, 64, seed=1), "v": normal(64, 8, seed=2)}
    text = "m (float[4, 2048] x) => (float[4, 8] y) { h = MatMul(x, u) y = MatMul(h, v) }"
    path, seen, x = save("m.onnx", text, **weights), normal(4, 2048), 1.3 * normal(4, 2048, seed=5)
    program, made = compiled(path, everything(precision), [{"x": seen}])
    hidden = made.spec.ranges["h"]
    assert max(hidden.high, -hidden.low) == pytest.approx(np.abs(seen @ weights["u"]).max(), 1e-5)
    values = x
    for threshold, w in zip(
        (np.abs(seen).max(), max(hidden.high, -hidden.low)), weights.values(), strict=True
    ):
        steps, scale = quantized(values, threshold, bits)
        columns, scales = quantized(w, np.abs(w).max(axis=0), weight_bits)
        values = (steps @ columns) * (scale * scales)
    assert np.array_equal(program.run({"x": x})["y"], values.astype(np.float32))


def test_shapes_and_indices_stay_exact():
    ids = np.array([[49, 0, 33, 17]])
    sample = {"ids": ids, "attention_mask": np.array([[1, 1, 1, 0]])}
    program, _ = compiled(path := embedding(), everything("int8"), [sample])
    assert sqnr_db(program.run(sample)["y"], in_float(path, sample)["y"]) > 30
    assert program.steps[program.graph.producers["mask"]].unit == "exact"


def test_a_batch_norm_is_folded_and_a_relu_gives_its_range_to_the_convolution():
    sample = {"x": normal(1, 16, 16, 16)}
    program, made = compiled(path := cnn(), everything("int8"), [sample])
    assert "BatchNormalization" not in [node.op for node in program.steps]
    assert made.spec.ranges["b"] == made.spec.ranges["c"]
    assert sqnr_db(program.run(sample)["y"], in_float(path, sample)["y"]) > 30


def test_sums_saturate_at_the_accumulator_width():
    text = "m (float[1, 512] x) => (float[1, 1] y) { y = MatMul(x, w) }"
    path = save("m.onnx", text, w=np.ones((512, 1), np.float32))
    sample = {"x": np.ones((1, 512), np.float32)}
    program, _ = compiled(path, everything("dual-int16"), [sample], accumulator_bits=32)
    assert program.run(sample)["y"].item() == pytest.approx((2**31 - 1) / 32767**2)
    found = Auditor(program).run(sample)
    assert found.nodes[0].accumulator_bits == (512 * 32767**2).bit_length() + 1
    assert "Sums saturate at 32 bits in /y." in found.findings


@pytest.mark.parametrize(
    ("source", "sample"),
    [
        ("vae-decoder?width=128&depth=1", {"latents": normal(1, 4, 4, 4)}),
        *(
            (
                f"text-encoder?width=64&depth=1&vocab=50&layout={layout}",
                {"input_ids": np.int32([range(9)]), "attention_mask": np.ones((1, 9), np.int32)},
            )
            for layout in ("standard", "ane")
        ),
    ],
)
def test_the_built_in_models_need_no_float(tmp_path, source, sample):
    builtin.build(f"builtin:{source}").save(path := tmp_path / "model.onnx")
    program, _ = compiled(path, everything("dual-int16"), [sample])
    assert {step.unit for step in program.steps.values()} == {"integer", "exact"}
    ((name, want),) = in_float(path, sample).items()
    assert sqnr_db(program.run(sample)[name], want) > 55
