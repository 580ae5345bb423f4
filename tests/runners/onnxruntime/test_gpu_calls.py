"""The timed call of the GPU providers: on the CPU provider, with a double for NVIDIA's driver."""

import ctypes
import gc

import numpy as np
import onnxruntime as ort
import pytest

import small_models
from backbench_runners import regions
from backbench_runners.onnxruntime import pinned
from backbench_runners.onnxruntime.gpu_calls import GpuCall

pytestmark = pytest.mark.runtime
X = small_models.normal(400)


class Driver:
    """Allocates ordinary memory, and only while a context is current, as the real one does."""

    def __init__(self):
        self.blocks, self.contexts = {}, 0
        self.cuInit = self.cuDeviceGet = self.cuDevicePrimaryCtxRetain = lambda *_: 0

    def cuCtxPushCurrent_v2(self, _):
        self.contexts += 1

    def cuCtxPopCurrent_v2(self, _):
        self.contexts -= 1

    def cuMemHostAlloc(self, address, size, _):
        block = ctypes.create_string_buffer(size.value)
        address._obj.value = ctypes.addressof(block)
        self.blocks[address._obj.value] = block
        return 0 if self.contexts else 201

    def cuMemFreeHost(self, address):
        del self.blocks[address.value]


@pytest.fixture
def driver(monkeypatch):
    double = Driver()
    monkeypatch.setattr(pinned, "driver", lambda: double)
    pinned._primary_context.cache_clear()
    yield double
    gc.collect()
    pinned._primary_context.cache_clear()


def gpu_call(text, inputs, names, is_concurrent=False, **weights):
    session = ort.InferenceSession(small_models.save("m.onnx", text, **weights))
    return GpuCall(session, inputs, names, lambda one: pinned.copy_of(one, 0), is_concurrent)


@pytest.mark.parametrize("is_concurrent", [False, True])
def test_a_call_goes_from_pinned_memory_to_pinned_memory(driver, is_concurrent):
    text = """m (float[400] x, float k, int64[0] e)
        => (float[400] y, float[400] x, float[2] w, int64[0] z)
        { y = Mul(x, k)
          z = Abs(e) }"""
    inputs = {"x": X, "k": np.array(2, np.float32), "e": np.zeros(0, np.int64)}
    call = gpu_call(text, inputs, ["z", "y", "x", "w"], is_concurrent, w=X[:2])
    for step in range(3):
        call.inputs["x"][:] = X + step
        z, y, x, w = call()
        np.testing.assert_array_equal([y, x], [2 * (X + step), X + step])
        assert (z.shape, w.tolist()) == ((0,), X[:2].tolist())
    assert {call.inputs["x"].ctypes.data, y.ctypes.data} <= driver.blocks.keys()
    assert call.timed_region == regions.PINNED
    del call, z, y, x, w
    gc.collect()
    assert (driver.blocks, driver.contexts) == ({}, 0)


def test_an_output_whose_size_changes_is_no_longer_called_pinned(driver):
    text = "m (float[400] x) => (int64[1, n] y) { r = Relu(x)\n y = NonZero(r) }"
    call = gpu_call(text, {"x": X}, ["y"])
    for x in X, X, X - 1, X + 1:
        call.inputs["x"][:] = x
        np.testing.assert_array_equal(call()[0], np.nonzero(x > 0))
    assert call.timed_region == regions.PAGEABLE
