"""A format that another package adds is read with no change to the core."""

from pathlib import Path

import pytest

from backbench.errors import BackbenchError, CaseError
from backbench.files import hash_files
from backbench.models.cache import Cache
from backbench.models.model import ModelFormat, NeedsRuntimeError, native_model
from backbench.models.sources import open_model
from backbench.records.inspection import Tensor
from backbench_runners.protocol import Interface, Port

PORT = Port(name="x", dtype="float32", shape=[1, 4], low=[1, 2], high=[1, 8])
INTERFACE = Interface(inputs=[PORT], outputs=["y"], precision="fp16")


class ReadByRuntime(ModelFormat):
    name, noun, suffixes, is_native = "lite", "a lite model", (".tflite",), True


class ReadInParent(ReadByRuntime):
    def read(self, file):
        return native_model(file, self, INTERFACE)


@pytest.fixture
def path():
    Path("m.TFLITE").write_bytes(b"model")
    return Path("m.TFLITE")


def opened(path, describe):
    return open_model(str(path), Path(), Cache(), [ReadByRuntime()], describe)


def test_a_suffix_is_refused_until_a_format_takes_it(path):
    with pytest.raises(BackbenchError, match="expected a model that ends in"):
        open_model(str(path), Path(), Cache(), [])
    model = opened(path, lambda name, _: {"lite": INTERFACE}[name])
    assert (model.format, model.is_native, model.stored_precision) == ("lite", True, "fp16")
    assert (model.inputs[0].shape, model.default_shapes) == ((1, "x_1"), {"x": [1, 4]})
    assert (model.digest, model.analyse({"x": [1, 4]}).macs) == (hash_files([path]), None)


@pytest.mark.parametrize(
    ("code", "reason"), [("runtime_missing", "why"), ("error", "not a readable lite model: why")]
)
def test_a_model_that_its_runtime_cannot_read_keeps_the_reason(path, code, reason):
    def describe(name, path):
        raise CaseError(code, "why")

    model = opened(path, describe)
    assert (model.unread.code, model.unread.reason, model.inputs) == (code, reason, ())


def test_inspect_tells_what_read_finds_unless_that_needs_the_runtime(path):
    assert ReadInParent().inspect(path).inputs == [
        Tensor(name="x", dtype="float32", shape=[1, None])
    ]
    with pytest.raises(NeedsRuntimeError):
        ReadByRuntime().inspect(path)
