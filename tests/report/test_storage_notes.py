"""How a report names the cases of a file that is already quantized."""

import pytest

from backbench.report import storage_notes
from made_up_runs import case


def row(precision, **columns):
    return case(precision, [1]).row.replace(**columns)


@pytest.mark.parametrize(
    ("precision", "stored", "label"),
    [
        ("fp32", "fp32", "fp32"),
        ("fp32", None, "fp32"),
        ("fp32", "fp16", "fp32 (fp16 weights)"),
        ("bf16", "int4", "bf16 (int4 weights)"),
        ("int4-weights", "nf4", "int4-weights (nf4)"),
        ("int8-dynamic", "int8", "int8-dynamic"),
    ],
)
def test_a_label_never_hides_the_weights(precision, stored, label):
    assert row(precision, stored_weights=stored).precision_label == label


def test_arithmetic_that_the_precision_does_not_suggest_is_told():
    assert "ran in int8" in storage_notes.of_arithmetic(row("int8-weights", ran_precision="int8"))
    assert "ran in fp32" in storage_notes.of_arithmetic(row("int8-dynamic", ran_precision="fp32"))
    assert storage_notes.of_arithmetic(row("int8-weights", ran_precision="fp32")) is None
