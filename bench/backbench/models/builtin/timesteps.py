"""The timestep of a denoising loop, which each step counts down for the next."""

from onnx import TensorProto

from backbench.models.builtin import FIRST_TIMESTEP
from backbench.models.builtin.graph import Builder


def count_down(g: Builder, timestep: str, steps: int, output: str) -> str:
    """Add the output that `steps` repeats bring to 0, where it stays.

    It is an integer, so that no precision rounds it.
    """
    scope, stride = "/scheduler", -(-FIRST_TIMESTEP // steps)
    lower = g.op(scope, "Sub", timestep, g.constant(scope, [stride], "int32"))
    g.op(scope, "Max", lower, g.constant(scope, [0], "int32"))
    g.output(output, [1], element=TensorProto.INT32)
    return output
