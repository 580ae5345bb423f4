"""Builds a strongly typed engine from ONNX: its precision is that of the graph's types."""

from pathlib import Path
from typing import Any

from backbench_runners.memory import MIB
from backbench_runners.protocol import LoadSpec, UnsupportedError
from backbench_runners.trt import options
from backbench_runners.trt.library import IS_RTX, LOG, load_plugins, trt

_QUOTED_ERRORS = 3


def build(spec: LoadSpec, capability: tuple[int, int] | None, destination: Path) -> None:
    """Without a GPU's compute capability, TensorRT-RTX builds for all GPUs from Ampere on."""
    load_plugins()
    builder = trt.Builder(LOG)
    network = builder.create_network(1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED))
    parser = trt.OnnxParser(network, LOG)  # it owns the weights until the build is done
    if not parser.parse_from_file(spec.model):
        errors = [parser.get_error(index) for index in range(parser.num_errors)]
        causes = list(dict.fromkeys(map(_describe, errors)))[:_QUOTED_ERRORS]
        raise RuntimeError(f"TensorRT can't parse {'; '.join(causes) or 'the model'}")
    config = configure(builder, spec, capability)
    config.add_optimization_profile(_profile(builder, network, spec))
    engine = builder.build_serialized_network(network, config)
    if engine is None:
        raise LOG.failure("TensorRT can't build the engine")
    destination.write_bytes(engine)


def configure(builder: Any, spec: LoadSpec, capability: tuple[int, int] | None) -> Any:
    config, chosen = builder.create_builder_config(), options.parse(spec.options)
    config.profiling_verbosity = trt.ProfilingVerbosity.DETAILED  # which keeps each layer's types
    (config.set_flag if spec.precision == "tf32" else config.clear_flag)(trt.BuilderFlag.TF32)
    if chosen.optimization_level is not None:
        config.builder_optimization_level = chosen.optimization_level
    if chosen.workspace_mib is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, chosen.workspace_mib * MIB)
    if IS_RTX and capability:
        known = trt.ComputeCapability
        config.num_compute_capabilities = 1
        config.set_compute_capability(
            getattr(known, "SM{}{}".format(*capability), known.CURRENT), 0
        )
    return config


def _profile(builder: Any, network: Any, spec: LoadSpec) -> Any:
    profile = builder.create_optimization_profile()
    for tensor in map(network.get_input, range(network.num_inputs)):
        if tensor.is_shape_tensor:
            raise UnsupportedError(
                f"the values of input {tensor.name!r} decide shapes, and TensorRT needs their "
                "range; build the engine yourself, and name it as the target's `model`"
            )
        low, opt, high = (
            s[tensor.name] for s in (spec.min_shapes, spec.opt_shapes, spec.max_shapes)
        )
        # A size that is fixed in the network, and not only in the profile, gives faster kernels.
        tensor.shape = [
            least if least == most else -1 for least, most in zip(low, high, strict=True)
        ]
        if low != high:
            profile.set_shape(tensor.name, low, opt, high)
    return profile


def _describe(error: Any) -> str:
    cause = " ".join(error.desc().split())
    if not error.node_operator():
        return f"the model: {cause}"
    return f"the {error.node_operator()} node {error.node_name()!r}: {cause}"
