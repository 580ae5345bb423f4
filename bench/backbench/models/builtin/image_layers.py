"""The layers that Stable Diffusion's networks share, over [1, channels, height, width]."""

import numpy as np

from backbench.models.builtin.graph import Builder, bias, gain, seeded

GROUPS = 32


def conv(g: Builder, scope: str, x: str, channels: int, out: int, kernel: int = 3) -> str:
    weight = seeded(f"{scope}/weight", (out, channels, kernel, kernel), channels**-0.5 / kernel)
    pads = [kernel // 2] * 4
    return g.op(scope, "Conv", x, weight, bias(scope, out), kernel_shape=[kernel] * 2, pads=pads)


def group_norm(g: Builder, scope: str, x: str, channels: int) -> str:
    """Normalise with the nodes that exporters write, which are the pattern that runtimes fuse."""
    grouped = g.reshape(scope, x, 0, GROUPS, -1)
    ones, zeros = g.constant(scope, np.ones(GROUPS)), g.constant(scope, np.zeros(GROUPS))
    normed = g.op(scope, "InstanceNormalization", grouped, ones, zeros, epsilon=1e-6)
    normed = g.op(scope, "Reshape", normed, g.op(scope, "Shape", x))
    scaled = g.op(scope, "Mul", normed, gain(scope, channels, 1, 1))
    return g.op(scope, "Add", scaled, bias(scope, channels, 1, 1))


def residual(g: Builder, scope: str, x: str, channels: int, out: int, shift: str = "") -> str:
    """Apply a residual block. A `shift` is added to each channel between its convolutions."""
    y = x
    for half, fan_in in ((1, channels), (2, out)):
        y = g.silu(f"{scope}/act{half}", group_norm(g, f"{scope}/norm{half}", y, fan_in))
        y = conv(g, f"{scope}/conv{half}", y, fan_in, out)
        if shift and half == 1:
            y = g.op(scope, "Add", y, shift)
    if channels != out:
        x = conv(g, f"{scope}/conv_shortcut", x, channels, out, kernel=1)
    return g.op(scope, "Add", x, y)


def attention(g: Builder, scope: str, x: str, channels: int) -> str:
    normed = group_norm(g, f"{scope}/group_norm", x, channels)
    tokens = g.transpose(scope, g.reshape(scope, normed, 1, channels, -1), 0, 2, 1)
    q, k, v = (g.linear(f"{scope}/to_{part}", tokens, channels, channels) for part in "qkv")
    y = g.attend(scope, q, g.transpose(scope, k, 0, 2, 1), v, channels**-0.5)
    y = g.linear(f"{scope}/to_out", y, channels, channels)
    y = g.op(scope, "Reshape", g.transpose(scope, y, 0, 2, 1), g.op(scope, "Shape", x))
    return g.op(scope, "Add", x, y)
