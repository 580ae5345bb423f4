"""Sets up each provider to compute in the precision that was asked for.

A provider that compiles subgraphs takes its precision from options, and not from the graph alone.
It doesn't say what it then did, so its rows are flagged as of unknown precision all the same.
"""

from backbench_runners.protocol import UnsupportedError

_KEEP_THE_GRAPHS_TYPES = {
    "cuda": {"use_tf32": "0"},  # TF32 is on by default, and is not fp32
    "coreml": {"ModelFormat": "MLProgram"},  # the default format runs in fp16 off the CPU
    "cann": {"precision_mode": "must_keep_origin_dtype"},  # the default is force_fp16
    "qnn": {"enable_htp_fp16_precision": "0"},
}


_TENSORRT_SWITCHES = (
    *("_enable", "_fallback", "_compatible", "_subgraphs", "_table"),
    *("_engine_build", "_timing_cache", "_build_log", "_context_model"),
)
"""How the names of the TensorRT provider's switches end."""
_SWITCHES = {"0": "False", "1": "True"}


def provider_options(device: str, precision: str, given: dict[str, str]) -> dict[str, str]:
    """Add the options for a precision to those that a user gave, which come first."""
    options = dict(_KEEP_THE_GRAPHS_TYPES.get(device, {}))
    if device == "tensorrt":
        options |= _of_tensorrt(precision)
        # This provider alone refuses 0 and 1, as which a scenario's `false` and `true` arrive.
        given = given | {
            key: _SWITCHES.get(value, value)
            for key, value in given.items()
            if key.endswith(_TENSORRT_SWITCHES)
        }
    elif device == "openvino":
        options |= _of_openvino(precision, given)
    elif device == "qnn" and "backend_path" not in given:  # it refuses a path beside a type
        options["backend_type"] = "htp"
    return options | given


def environment(device: str) -> dict[str, str]:
    """Give the variables that must be set before a provider's libraries are loaded."""
    # TensorRT allows TF32 by default, and the provider has no option against it.
    return {"NVIDIA_TF32_OVERRIDE": "0"} if device == "tensorrt" else {}


def _of_tensorrt(precision: str) -> dict[str, str]:
    """Allow the builder a precision. Without that, it runs even a 16-bit graph in fp32."""
    options = {
        "trt_fp16_enable": str(precision in ("fp16", "int8")),
        "trt_int8_enable": str(precision == "int8"),
    }
    if precision == "bf16":  # older versions refuse this option, even when it is off
        options["trt_bf16_enable"] = "True"
    return options


def _of_openvino(precision: str, given: dict[str, str]) -> dict[str, str]:
    """Choose the floats. By default a GPU takes fp16, and the device depends on the build."""
    device_type = given.get("device_type", "CPU")
    lacking = {"CPU": "fp16", "NPU": "fp32"}.get(device_type)
    if precision in ("bf16", lacking):
        raise UnsupportedError(f"the OpenVINO provider has no {precision} on the {device_type}")
    is_wide = precision == "fp32" or device_type == "CPU"
    return {"device_type": device_type, "precision": "FP32" if is_wide else "FP16"}
