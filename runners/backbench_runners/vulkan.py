"""Lists Vulkan's adapters, since ONNX Runtime doesn't say which one WebGPU takes."""

import ctypes
from dataclasses import dataclass
from typing import Literal

Kind = Literal["integrated", "discrete", "software"]
_KINDS: dict[int, Kind] = {1: "integrated", 2: "discrete", 4: "software"}
_MOST_ADAPTERS = 64


@dataclass(frozen=True)
class Adapter:
    name: str
    kind: Kind | None


class _InstanceCreateInfo(ctypes.Structure):
    _fields_ = (("type", ctypes.c_uint32), ("rest", ctypes.c_uint64 * 7))


class _Properties(ctypes.Structure):
    _fields_ = (
        ("versions_and_ids", ctypes.c_uint32 * 4),
        ("type", ctypes.c_uint32),
        ("name", ctypes.c_char * 256),
        ("rest", ctypes.c_uint64 * 128),
    )


def adapters() -> list[Adapter]:
    """Empty without a loader or a driver."""
    try:
        library = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return []
    instance = ctypes.c_void_p()
    if library.vkCreateInstance(ctypes.byref(_InstanceCreateInfo(1)), None, ctypes.byref(instance)):
        return []
    count, handles = ctypes.c_uint32(_MOST_ADAPTERS), (ctypes.c_void_p * _MOST_ADAPTERS)()
    failed = library.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), handles) < 0
    found = []
    for handle in handles[: 0 if failed else count.value]:
        facts = _Properties()
        library.vkGetPhysicalDeviceProperties(ctypes.c_void_p(handle), ctypes.byref(facts))
        found.append(Adapter(facts.name.decode(errors="replace"), _KINDS.get(facts.type)))
    library.vkDestroyInstance(instance, None)
    return found
