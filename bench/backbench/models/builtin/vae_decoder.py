"""The Stable Diffusion VAE decoder: latents [1, 4, h, w] to an image [1, 3, 8h, 8w]."""

import numpy as np
from onnx import TensorProto

from backbench.models.builtin.graph import Builder, bias, gain, seeded

_GROUPS = 32


def build(width: int = 512, depth: int = 3) -> Builder:
    """Build the decoder, with `depth` residual blocks per stage and at most `width` channels."""
    if width % (4 * _GROUPS):
        raise ValueError(f"width must be a multiple of {4 * _GROUPS}")
    g = Builder("vae-decoder")
    x = g.input("latents", TensorProto.FLOAT, [1, 4, "height", "width"])
    x = _conv(g, "/post_quant_conv", x, 4, 4, kernel=1)
    x = _conv(g, "/conv_in", x, 4, width)
    x = _residual(g, "/mid_block/resnets.0", x, width, width)
    x = _attention(g, "/mid_block/attentions.0", x, width)
    x = _residual(g, "/mid_block/resnets.1", x, width, width)
    channels = width
    for stage, out in enumerate((width, width, width // 2, width // 4)):
        for block in range(depth):
            x = _residual(g, f"/up_blocks.{stage}/resnets.{block}", x, channels, out)
            channels = out
        if stage < 3:
            x = _upsample(g, f"/up_blocks.{stage}/upsamplers.0", x, channels)
    x = g.silu("/conv_act", _group_norm(g, "/conv_norm_out", x, channels))
    _conv(g, "/conv_out", x, channels, 3)
    g.output("image", [1, 3, "image_height", "image_width"])
    return g


def _conv(g: Builder, scope: str, x: str, channels: int, out: int, kernel: int = 3) -> str:
    weight = seeded(f"{scope}/weight", (out, channels, kernel, kernel), channels**-0.5 / kernel)
    pads = [kernel // 2] * 4
    return g.op(scope, "Conv", x, weight, bias(scope, out), kernel_shape=[kernel] * 2, pads=pads)


def _group_norm(g: Builder, scope: str, x: str, channels: int) -> str:
    """Normalise with the nodes that exporters write, which are the pattern that runtimes fuse."""
    grouped = g.reshape(scope, x, 0, _GROUPS, -1)
    ones, zeros = g.constant(scope, np.ones(_GROUPS)), g.constant(scope, np.zeros(_GROUPS))
    normed = g.op(scope, "InstanceNormalization", grouped, ones, zeros, epsilon=1e-6)
    normed = g.op(scope, "Reshape", normed, g.op(scope, "Shape", x))
    scaled = g.op(scope, "Mul", normed, gain(scope, channels, 1, 1))
    return g.op(scope, "Add", scaled, bias(scope, channels, 1, 1))


def _residual(g: Builder, scope: str, x: str, channels: int, out: int) -> str:
    y = x
    for half, fan_in in ((1, channels), (2, out)):
        y = g.silu(f"{scope}/act{half}", _group_norm(g, f"{scope}/norm{half}", y, fan_in))
        y = _conv(g, f"{scope}/conv{half}", y, fan_in, out)
    if channels != out:
        x = _conv(g, f"{scope}/conv_shortcut", x, channels, out, kernel=1)
    return g.op(scope, "Add", x, y)


def _attention(g: Builder, scope: str, x: str, channels: int) -> str:
    normed = _group_norm(g, f"{scope}/group_norm", x, channels)
    tokens = g.transpose(scope, g.reshape(scope, normed, 1, channels, -1), 0, 2, 1)
    q, k, v = (g.linear(f"{scope}/to_{part}", tokens, channels, channels) for part in "qkv")
    y = g.attend(scope, q, g.transpose(scope, k, 0, 2, 1), v, channels**-0.5)
    y = g.linear(f"{scope}/to_out", y, channels, channels)
    y = g.op(scope, "Reshape", g.transpose(scope, y, 0, 2, 1), g.op(scope, "Shape", x))
    return g.op(scope, "Add", x, y)


def _upsample(g: Builder, scope: str, x: str, channels: int) -> str:
    scales = g.constant(scope, [1, 1, 2, 2])
    sampling = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    doubled = g.op(scope, "Resize", x, "", scales, mode="nearest", **sampling)
    return _conv(g, f"{scope}/conv", doubled, channels, channels)
