"""Native or emulated, for CPUs that are given by their flags and OpenVINO's capabilities."""

import platform
import sys

import pytest

import small_models
from backbench_runners import cpu_flags
from backbench_runners.cpu_flags import from_cpuinfo, from_numpy, missing_from_openvino

ALL = ["FP32", "INT8", "BF16", "FP16"]


def x86(flags):
    return from_cpuinfo("x86", f"model name\t: a CPU\nflags\t\t: fpu avx2 f16c {flags}\n")


def arm(flags):
    return from_cpuinfo("arm", f"processor\t: 0\nFeatures\t: fp asimd {flags}\n")


SAPPHIRE_RAPIDS = x86("avx512f avx512_bf16 avx512_fp16 amx_bf16")


def native(capabilities, flags, **environment):
    precisions = ("bf16", "fp16")
    return [p for p in precisions if not missing_from_openvino(p, capabilities, flags, environment)]


@pytest.mark.parametrize(
    ("flags", "capabilities", "expected"),
    [
        pytest.param(x86("avx512f avx512_vnni"), ["FP32", "INT8"], [], id="Ice Lake"),
        pytest.param(x86("avx512f"), ALL, [], id="a capability without the flag"),
        pytest.param(x86("avx_vnni avx_ne_convert"), ALL, [], id="Lunar Lake only converts"),
        pytest.param(x86("avx512f avx512_bf16"), ["FP32", "BF16"], ["bf16"], id="Zen 4"),
        pytest.param(SAPPHIRE_RAPIDS, ALL, ["bf16", "fp16"], id="Sapphire Rapids"),
        pytest.param(SAPPHIRE_RAPIDS, ["FP32"], [], id="a flag without the capability"),
        pytest.param(arm("crc32"), ALL, [], id="Cortex-A72"),
        pytest.param(arm("fphp asimdhp bf16"), ["FP32", "FP16"], ["fp16"], id="Graviton 3"),
        pytest.param({}, ["FP32", "BF16"], ["bf16"], id="no flags are known"),
        pytest.param(from_numpy({"AVX512F": False}), ALL, [], id="Windows without AVX-512"),
        pytest.param(from_numpy({"AVX512F": True}), ["FP32"], [], id="Windows on Ice Lake"),
        pytest.param(
            from_numpy({"AVX512F": True, "AVX512FP16": False}), ALL, ["bf16"], id="Windows on Zen 4"
        ),
    ],
)
def test_native_takes_both_the_capability_and_the_flag(flags, capabilities, expected):
    assert native(capabilities, flags) == expected
    assert not missing_from_openvino("fp32", capabilities, flags, {})


@pytest.mark.parametrize("variable", ["ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA"])
@pytest.mark.parametrize(
    ("isa", "expected"),
    [
        ("avx512_core_vnni", []),
        ("AVX2_VNNI_2", []),
        ("AVX512_CORE_BF16", ["bf16"]),
        ("ALL", ["bf16", "fp16"]),
    ],
)
def test_a_limit_on_the_instructions_counts(variable, isa, expected):
    assert native(ALL, SAPPHIRE_RAPIDS, **{variable: isa}) == expected
    assert native(["FP16"], arm("asimdhp"), **{variable: isa}) == ["fp16"]


@pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="it reads /proc/cpuinfo"
)
def test_linux_and_numpy_agree_on_this_cpu():
    by_numpy = from_numpy(cpu_flags._numpy_features())
    assert "avx512_fp16" in by_numpy
    assert by_numpy.items() <= cpu_flags.of_this_cpu().items()


def test_a_precision_that_the_cpu_lacks_is_skipped_as_emulated(measure):
    if not cpu_flags.missing_from_cpu("fp16", cpu_flags.of_this_cpu()):
        pytest.skip("this CPU may have fp16")
    for row in measure(small_models.mlp(), ["onnxruntime:cpu", "openvino:cpu"], ["fp16"]):
        assert (row.status, row.reason_code) == ("skipped", "precision_unsupported")
        assert "would be emulated" in row.reason
