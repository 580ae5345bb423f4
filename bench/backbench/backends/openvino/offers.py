"""The recipes and the settings that OpenVINO offers to a search."""

import os
import sys
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import psutil

from backbench import machine
from backbench.backends.candidates import Candidate, Setting
from backbench.backends.static_int8 import static_candidates
from backbench.backends.workspace import Workspace
from backbench.models.generation.head import head_layers
from backbench.models.rounding import PRODUCTS, Rounding
from backbench.scenario.cases import Case, Recipe
from backbench.targets import device_of
from backbench_runners import cpu_flags

_GROUP_SIZE = "DYNAMIC_QUANTIZATION_GROUP_SIZE"
_PRODUCTS = ("MatMul", "Gemm")
# A table's rows are only copied, so compressing it adds error and saves no time.
_SMOOTHED = Recipe(settings={"smoothing": 0.5, "tables": "float"})
_DEFAULT_GROUP = 32  # of dynamically quantized activations, and of 4-bit weights
_NNCF_SAMPLES = 64
_NNCF_SMOOTHING = 0.95  # its own default for a transformer
_COMPRESSING, _SMOOTHING, _QUANTIZING = 2, 3, 12  # the efforts of NNCF's conversions


def candidates(case: Case, workspace: Workspace) -> list[Candidate]:
    offer = partial(Candidate, target=case.target)
    bf16, fp16 = offer(precision="bf16", effort=0), offer(precision="fp16", effort=0)
    storage = case.model.storage
    if case.model.stored_precision != "fp32" or (storage and storage.is_past_quantizing):
        return [bf16, fp16]
    compress = partial(offer, can_mix=True, effort=_COMPRESSING)
    has_products, coarse = _is_mostly_products(case), Recipe(settings={"group_size": 128})
    own = [] if case.decoder else static_candidates(case, workspace)
    nncf = _nncf(case, has_products)
    if case.decoder:  # a one-token step is bound by reading the weights
        dynamic = _dynamic(replace(case, calibration=()), workspace)
        head = tuple(head_layers(case.model, case.decoder.logits))  # NNCF gives it 8 bits
        int4 = partial(compress, precision="int4-weights", wider_layers=head)
        found = [
            *(*dynamic[:1], compress(precision="int8-weights")),
            *(int4(name="group=128", recipe=coarse), int4(), bf16, *dynamic[1:], fp16),
        ]
    elif has_products:
        dynamic = _dynamic(case, workspace)
        found = [
            *(*dynamic[:1], *own[:1], bf16, *dynamic[1:2], *own[1:2]),
            compress(precision="int8-weights"),
            *(*own[2:], *nncf, *dynamic[2:], fp16),
            compress(precision="int4-weights"),
            compress(precision="int4-weights", name="group=128", recipe=coarse),
        ]
    else:  # convolutions get neither 4 bits nor dynamic quantization
        found = [*own[:2], bf16, *nncf, *own[2:], fp16, compress(precision="int8-weights")]
    if device_of(case.target) != "cpu":
        found.sort(key=lambda one: one is not fp16)
    return [replace(one, rounding=one.rounding or _rounding(one)) for one in found]


def _rounding(candidate: Candidate) -> Rounding | None:
    """Describe a recipe with compressed weights, by which its layers are ranked."""
    chosen, precision = candidate.recipe.settings, candidate.precision
    op_types = PRODUCTS if chosen.get("tables") == "float" else (*PRODUCTS, "Gather")
    if precision == "int8-dynamic":
        group = next((one.options[_GROUP_SIZE] for one in candidate.settings), _DEFAULT_GROUP)
        return Rounding(
            activations="dynamic",
            activation_group=int(group),
            smoothing=float(chosen.get("smoothing", 0)) or None,
            op_types=op_types,
        )
    if precision == "int4-weights":  # NNCF gives tables and convolutions 8 bits
        size = int(chosen.get("group_size", _DEFAULT_GROUP))
        return Rounding(activations="float", weight_bits=4, weight_group=size)
    return Rounding(activations="float", op_types=op_types) if precision == "int8-weights" else None


def _is_mostly_products(case: Case) -> bool:
    """Say whether matrix products do half of the work. If that is unknown, they may."""
    graph = case.model.graph(case.point.shapes)
    nodes = graph.live() if graph else []
    products = sum(node.macs or 0 for node in nodes if node.op_type in _PRODUCTS)
    return products >= sum(node.macs or 0 for node in nodes if "Conv" in node.op_type)


def _nncf(case: Case, has_products: bool) -> list[Candidate]:
    """Offer NNCF's static quantization, with the preset that NNCF itself would choose."""
    if not case.calibration:
        return []
    preset = "mixed" if has_products else "performance"
    recipe = Recipe(settings={"quantizer": "nncf", "preset": preset, "samples": _NNCF_SAMPLES})
    int8 = Candidate(target=case.target, precision="int8", can_mix=True, effort=_QUANTIZING)
    rounding = Rounding(
        activations="static",
        smoothing=_NNCF_SMOOTHING if has_products else None,
        op_types=(*PRODUCTS, "Gather"),
    )
    return [replace(int8, name="nncf", recipe=recipe, rounding=rounding)]


def is_on_arm(case: Case, workspace: Workspace) -> bool:
    return device_of(case.target) == "cpu" and workspace.cpu_of(case.target).family == "arm"


def _dynamic(case: Case, workspace: Workspace) -> list[Candidate]:
    """Offer dynamic quantization. A larger group is faster, and smoothing makes up its error."""
    plain = Candidate(
        target=case.target, precision="int8-dynamic", can_mix=True, effort=_COMPRESSING
    )
    smoothed = replace(plain, name="smoothed", recipe=_SMOOTHED, effort=_SMOOTHING)
    best = smoothed if case.calibration else plain
    # On Arm, the group is always a whole row.
    if _GROUP_SIZE in case.options.options or is_on_arm(case, workspace):
        return [smoothed, plain] if case.calibration else [plain]
    groups = (Setting(name=f"group={n}", options={_GROUP_SIZE: str(n)}) for n in (128, 64))
    return [*map(best.with_setting, groups), plain]


@dataclass(frozen=True, kw_only=True)
class Cpu:
    """What decides which of the CPU's settings can make a difference."""

    system: str
    cores: int
    threads: int
    """The hardware threads that may be used, which are more than the cores with hyper-threading."""
    is_hybrid: bool
    has_bf16: bool


def this_cpu() -> Cpu:
    physical, logical = psutil.cpu_count(logical=False) or 1, psutil.cpu_count() or 1
    allowed = logical
    if sys.platform == "linux":
        allowed = len(os.sched_getaffinity(0))
    quotas = machine.cpu_quotas(machine.control_groups("cpu"))
    flags = cpu_flags.of_this_cpu()
    return Cpu(
        system=sys.platform,
        cores=machine.usable_cores(),
        threads=min([allowed, *map(int, quotas)]),
        # Efficient cores have one thread each, and Linux lists their counters apart.
        is_hybrid=physical < logical < 2 * physical or Path("/sys/devices/cpu_atom").exists(),
        has_bf16=bool(flags.get("avx512_bf16") or flags.get("amx_bf16")),
    )


def settings(case: Case) -> list[Setting]:
    device = device_of(case.target)
    if device == "cpu":
        return [*_cache_settings(case), *cpu_settings(case, this_cpu())]
    if device.startswith("gpu"):  # the host then waits for the GPU without sleeping
        return [Setting(name="throttle=high", options={"GPU_QUEUE_THROTTLE": "HIGH"})]
    if device.startswith("npu"):
        found = [Setting(name="turbo", options={"NPU_TURBO": "YES"})]
        if case.arithmetic == "int8":
            found.append(Setting(name="qdq", options={"NPU_QDQ_OPTIMIZATION": "YES"}))
        return found
    return []


def _cache_settings(case: Case) -> list[Setting]:
    """Offer a narrower cache to a reduced precision. With one, fp32 would be no baseline."""
    if not case.decoder or case.precision in ("fp32", "int8"):
        return []
    # Only a fused attention obeys it, and ONNX's plain products are not fused.
    outline = case.model.outline
    if outline and not any("Attention" in node.op_type for node in outline.graph.node):
        return []
    return [Setting(name=f"cache={t}", options={"KV_CACHE_PRECISION": t}) for t in ("u8", "f16")]


def cpu_settings(case: Case, cpu: Cpu) -> list[Setting]:
    found = []
    # Dynamic quantization needs fp32 activations, so only static int8 gets this.
    if cpu.has_bf16 and case.arithmetic == "int8":
        found.append(Setting(name="floats=bf16", options={"INFERENCE_PRECISION_HINT": "bf16"}))
    if cpu.is_hybrid and case.threads > 1:
        found.append(Setting(name="p-cores", options={"SCHEDULING_CORE_TYPE": "PCORE_ONLY"}))
    if cpu.threads > cpu.cores == case.threads and not case.options.threads:
        options = {"ENABLE_HYPER_THREADING": "YES"}
        found.append(Setting(name="hyper-threading", options=options, threads=cpu.threads))
    # By default Linux pins the threads and Windows doesn't. macOS can't.
    if case.threads > 1 and cpu.system == "linux":
        found.append(Setting(name="unpinned", options={"ENABLE_CPU_PINNING": "NO"}))
    if case.threads > 1 and cpu.system == "win32":
        found.append(Setting(name="pinned", options={"ENABLE_CPU_PINNING": "YES"}))
    return found
