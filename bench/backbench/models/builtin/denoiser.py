"""One step of a small latent diffusion model: a U-Net, and Euler's update with its velocity.

Each step moves the latents by a share 1/steps of a velocity of about their own size. So they keep
their scale, and an error is carried on from step to step, without dying out or blowing up.
"""

from onnx import TensorProto

from backbench.models.builtin.action_dit import embed_number
from backbench.models.builtin.graph import Builder
from backbench.models.builtin.image_layers import GROUPS, attention, conv, group_norm, residual
from backbench.models.builtin.timesteps import count_down

_LATENTS: list[int | str] = [1, 4, "height", "width"]


def build(width: int = 128, text_width: int = 768, steps: int = 20) -> Builder:
    """Build the step. The U-Net's three levels have 1, 2 and 4 times `width` channels."""
    if width % GROUPS:
        raise ValueError(f"width must be a multiple of {GROUPS}")
    g = Builder("denoiser")
    latents = g.input("latents", TensorProto.FLOAT, _LATENTS)
    timestep = g.input("timestep", TensorProto.INT32, [1])
    text = g.input("text_embeddings", TensorProto.FLOAT, [1, text_width])
    # The text encoder's output has unit length, and a layer expects elements of about 1.
    text = g.op("/text_embedding", "Mul", text, text_width**0.5)
    text = g.linear("/text_embedding", text, text_width, 4 * width)
    time = embed_number(g, "/time_embedding", timestep, 4 * width)
    condition = g.silu("/condition", g.op("/condition", "Add", time, text))

    def block(scope: str, x: str, channels: int, out: int) -> str:
        shift = g.linear(f"{scope}/condition", condition, 4 * width, out)
        return residual(g, scope, x, channels, out, g.reshape(scope, shift, 1, out, 1, 1))

    x, channels = conv(g, "/conv_in", latents, 4, width), width
    skips = []
    for level, out in enumerate((width, 2 * width)):
        x, channels = block(scope := f"/down_blocks.{level}", x, channels, out), out
        skips.append((level, x, out))
        x = g.op(scope, "AveragePool", x, kernel_shape=[2, 2], strides=[2, 2])
    x, channels = block("/mid_block/resnets.0", x, channels, 4 * width), 4 * width
    x = attention(g, "/mid_block/attentions.0", x, channels)
    x = block("/mid_block/resnets.1", x, channels, channels)
    for level, skip, out in reversed(skips):
        scope = f"/up_blocks.{level}"
        x = conv(g, f"{scope}/conv", x, channels, out)
        sampling = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
        x = g.op(scope, "Resize", x, "", "", g.op(scope, "Shape", skip), **sampling)
        x, channels = block(scope, g.op(scope, "Concat", x, skip, axis=1), 2 * out, out), out
    x = g.silu("/conv_act", group_norm(g, "/conv_norm_out", x, channels))
    velocity = conv(g, "/conv_out", x, channels, 4)

    g.op("/scheduler", "Sub", latents, g.op("/scheduler", "Mul", velocity, 1 / steps))
    g.output("next_latents", _LATENTS)
    count_down(g, timestep, steps, "next_timestep")
    return g
