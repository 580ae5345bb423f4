"""The Stable Diffusion VAE decoder: latents [1, 4, h, w] to an image [1, 3, 8h, 8w]."""

from onnx import TensorProto

from backbench.models.builtin.graph import Builder
from backbench.models.builtin.image_layers import GROUPS, attention, conv, group_norm, residual


def build(width: int = 512, depth: int = 3) -> Builder:
    """Build the decoder, with `depth` residual blocks per stage and at most `width` channels."""
    if width % (4 * GROUPS):
        raise ValueError(f"width must be a multiple of {4 * GROUPS}")
    g = Builder("vae-decoder")
    x = g.input("latents", TensorProto.FLOAT, [1, 4, "height", "width"])
    x = conv(g, "/post_quant_conv", x, 4, 4, kernel=1)
    x = conv(g, "/conv_in", x, 4, width)
    x = residual(g, "/mid_block/resnets.0", x, width, width)
    x = attention(g, "/mid_block/attentions.0", x, width)
    x = residual(g, "/mid_block/resnets.1", x, width, width)
    channels = width
    for stage, out in enumerate((width, width, width // 2, width // 4)):
        for block in range(depth):
            x = residual(g, f"/up_blocks.{stage}/resnets.{block}", x, channels, out)
            channels = out
        if stage < 3:
            x = _upsample(g, f"/up_blocks.{stage}/upsamplers.0", x, channels)
    x = g.silu("/conv_act", group_norm(g, "/conv_norm_out", x, channels))
    conv(g, "/conv_out", x, channels, 3)
    g.output("image", [1, 3, "image_height", "image_width"])
    return g


def _upsample(g: Builder, scope: str, x: str, channels: int) -> str:
    scales = g.constant(scope, [1, 1, 2, 2])
    sampling = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
    doubled = g.op(scope, "Resize", x, "", scales, mode="nearest", **sampling)
    return conv(g, f"{scope}/conv", doubled, channels, channels)
