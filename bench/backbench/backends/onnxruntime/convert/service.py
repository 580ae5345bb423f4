"""The conversions that ONNX Runtime's backend asks a worker for."""

import tempfile
from pathlib import Path

from backbench.backends.onnxruntime.convert import balancing, blocks, dynamic
from backbench.backends.onnxruntime.convert.rewriting import Rewriter
from backbench_runners.tensor_files import read_tensors, write_tensors

_SIZES = "sizes.npz"


class OnnxRuntimeService:
    """Each conversion leaves out `float_layers`, and with `tables` also quantizes embeddings."""

    def to_dynamic(
        self,
        source: Path,
        destination: Path,
        *,
        bits: int,
        convolutions: bool,
        fused: bool = False,
        tables: bool,
        float_layers: list[str],
    ) -> None:
        with tempfile.TemporaryDirectory(
            dir=destination.parent, ignore_cleanup_errors=True
        ) as scratch:
            if fused:
                dynamic.fuse_attention(source, joined := Path(scratch, "fused", "model.onnx"))
                source = joined
            rewriter = Rewriter(source, plain := Path(scratch, "plain.onnx"), dynamic.OPSET)
            nodes = dynamic.chosen_nodes(rewriter, convolutions, float_layers)
            dynamic.plain_products(rewriter)
            _save(rewriter, tables, float_layers)
            del rewriter  # the quantizer loads the weights again
            dynamic.quantize(plain, destination, nodes, bits, is_unsigned=convolutions)

    def calibrate(self, source: Path, samples: list[Path], threads: int, folder: Path) -> None:
        """Write to the folder what `to_balanced` smooths by."""
        with tempfile.TemporaryDirectory(dir=folder, ignore_cleanup_errors=True) as scratch:
            rewriter = Rewriter(source, Path(scratch, "unused.onnx"), balancing.OPSET)
            tensors = map(read_tensors, samples)
            sizes = balancing.channel_sizes(rewriter, source.parent, tensors, threads)
        write_tensors(folder / _SIZES, sizes)

    def to_balanced(
        self,
        source: Path,
        destination: Path,
        *,
        calibrated: Path | None,
        rotation: int,
        per_row: bool,
        saturates: bool,
        tables: bool,
        float_layers: list[str],
    ) -> None:
        rewriter = Rewriter(source, destination, balancing.OPSET)
        sizes = read_tensors(calibrated / _SIZES) if calibrated else {}
        balancing.Balancer(
            rewriter, sizes=sizes, rotation=rotation, per_row=per_row, saturates=saturates
        ).apply(float_layers)
        _save(rewriter, tables, float_layers)

    def to_blocks(
        self,
        source: Path,
        destination: Path,
        *,
        bits: int,
        block_size: int,
        level: int,
        tables: bool,
        float_layers: list[str],
        own_bits: dict[str, int] | None = None,
    ) -> None:
        rewriter = Rewriter(source, destination, blocks.OPSET)
        blocks.compress(rewriter, bits, block_size, level, float_layers, own_bits or {})
        _save(rewriter, tables, float_layers)


def _save(rewriter: Rewriter, tables: bool, float_layers: list[str]) -> None:
    if tables:
        rewriter.quantize_tables(float_layers)
    rewriter.save()
