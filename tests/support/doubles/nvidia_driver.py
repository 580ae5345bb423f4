"""Stands in for NVIDIA's driver and NVML.

Like a GPU, it does the work in a stream only when something waits for it.
"""

import ctypes
import itertools
import json
import os
import threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pynvml
from cuda.bindings import driver

SETTINGS = json.loads(os.environ.get("DOUBLE", "{}"))
STAGE_MS = {"upload": 0.25, "compute": 3.0, "download": 0.5}
gpu = SimpleNamespace(queue=[], clock_ms=0.0, runs=0, captured=None, memory={}, events={})
handles = itertools.count(1)
BUSY = threading.Lock()


def enqueue(stage, work):
    (gpu.queue if gpu.captured is None else gpu.captured).append((STAGE_MS.get(stage, 0), work))


def synchronize(stream):
    with BUSY:
        while gpu.queue:
            took_ms, work = gpu.queue.pop(0)
            gpu.clock_ms += took_ms
            work()


def allocate(size, where):
    memory = ctypes.create_string_buffer(b"\xff" * size, size)
    gpu.memory[ctypes.addressof(memory)] = where, memory
    return ctypes.addressof(memory)


def at(address, where, size):
    found, memory = gpu.memory[address]
    assert found == where and size <= len(memory)
    return np.frombuffer(memory, np.uint8, size)


def copy(stage, to, source):
    def start(destination, origin, size, stream):
        enqueue(stage, lambda: np.copyto(at(destination, to, size), at(origin, source, size)))

    return start


def begin_capture(stream, mode):
    gpu.captured = []


def end_capture(stream):
    graph, gpu.captured = gpu.captured, None
    return graph


def launch(graph, stream):
    Path("graph-launched").touch()
    gpu.queue.extend(graph)


def attribute(key, device):
    major, minor = SETTINGS.get("capability", (8, 6))
    return {"MAJOR": major, "MINOR": minor, "INTEGRATED": 0}[key.name.rpartition("_")[2]]


DRIVER = {
    "cuInit": lambda flags: None,
    "cuDriverGetVersion": lambda: SETTINGS.get("cuda", 14000),
    "cuDeviceGetCount": lambda: 1,
    "cuDeviceGet": lambda index: index,
    "cuDeviceGetName": lambda size, device: SETTINGS.get("name", "a double").encode() + b"\0 ",
    "cuDeviceGetPCIBusId": lambda size, device: b"0000:01:00.0\0 ",
    "cuDeviceGetAttribute": attribute,
    "cuDevicePrimaryCtxRetain": lambda device: 1,
    "cuCtxSetCurrent": lambda context: None,
    "cuMemAllocHost": lambda size: allocate(size, "pinned"),
    "cuMemAlloc": lambda size: allocate(size, "device"),
    "cuMemFreeHost": gpu.memory.__delitem__,
    "cuMemFree": gpu.memory.__delitem__,
    "cuStreamCreate": lambda flags: next(handles),
    "cuMemcpyHtoDAsync": copy("upload", "device", "pinned"),
    "cuMemcpyDtoHAsync": copy("download", "pinned", "device"),
    "cuStreamSynchronize": synchronize,
    "cuStreamBeginCapture": begin_capture,
    "cuStreamEndCapture": end_capture,
    "cuGraphInstantiate": lambda graph, flags: graph,
    "cuGraphLaunch": launch,
    "cuEventCreate": lambda flags: next(handles),
    "cuEventRecord": lambda e, stream: enqueue("", lambda: gpu.events.update({e: gpu.clock_ms})),
    "cuEventElapsedTime": lambda start, end: gpu.events[end] - gpu.events[start],
    "cuEventDestroy": gpu.events.__delitem__,
}


def running_processes(gpu):
    pids = [SETTINGS.get("pid", os.getpid()), *SETTINGS.get("tenants", [])]
    return [SimpleNamespace(pid=pid, usedGpuMemory=300 * 2**20) for pid in pids]


def memory_info(gpu):
    return SimpleNamespace(total=16_000 * 2**20, free=SETTINGS.get("free_mib", 15_700) * 2**20)


CLOCKS_MHZ = {pynvml.NVML_CLOCK_SM: 1500, pynvml.NVML_CLOCK_MEM: 7000}


NVML = {
    "nvmlInit": lambda: None,
    "nvmlDeviceGetUUID": lambda _: "GPU-0",
    "nvmlDeviceGetMemoryInfo": memory_info,
    "nvmlDeviceGetClockInfo": lambda _, kind: CLOCKS_MHZ[kind],
    "nvmlDeviceGetMaxClockInfo": lambda _, kind: CLOCKS_MHZ[kind] + 600,
    "nvmlDeviceGetCurrentClocksEventReasons": lambda _: SETTINGS.get("reasons", 0),
    "nvmlDeviceGetCount": lambda: 1,
    "nvmlDeviceGetHandleByIndex": ["gpu"].__getitem__,
    "nvmlSystemGetDriverVersion": lambda: "1.2",
    "nvmlDeviceGetHandleByPciBusId": {"0000:01:00.0": "gpu"}.__getitem__,
    "nvmlDeviceGetComputeRunningProcesses": running_processes,
    "nvmlDeviceGetTotalEnergyConsumption": lambda _: 7 * gpu.runs,
}

# Nothing may be doubled that the real libraries lack.
assert DRIVER.keys() <= set(dir(driver)) and NVML.keys() <= set(dir(pynvml))

for name, act in DRIVER.items():
    setattr(driver, name, lambda *values, act=act: (driver.CUresult.CUDA_SUCCESS, act(*values)))
vars(pynvml).update(NVML)
