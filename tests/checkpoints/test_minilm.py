import pytest

import backbench


def test_minilm_from_the_hub_keeps_its_accuracy(measure):
    try:
        full, quantized = measure("minilm", ["openvino:cpu"], ["fp32", "int8"])
    except backbench.BackbenchError as error:
        if "can't be reached" not in str(error):
            raise
        pytest.skip(str(error))
    assert (full.weights, full.inputs, full.shape) == ("real", "real", "seq=32")
    assert full.cosine > 0.999999
    assert quantized.ran_precision == "int8"
    expected = 0.983 if "7-bit weights" in quantized.recipe else 0.986  # the CPU decides the bits
    assert quantized.cosine == pytest.approx(expected, abs=0.005)
