"""Small files for `inspect` and `init` to read."""

from pathlib import Path

import small_models
from backbench.backends.catalog import installed
from backbench.jobs import inspect
from backbench.scenario import selection

MIL = """program(1.3)
[buildInfo = dict<string, string>({{"coremlc-version", "1"}})]
{
    func other<ios18>(tensor<fp32, [1]> a) { } -> (a);
    func main<ios18>(tensor<fp16, [2, 8]> x, state<tensor<fp16, [2, 4]>> kept) {
        tensor<int8, [4, 8]> q = const()[name = string("a;b"), val = tensor<int8, [4, 8]>(BLOBFILE(path = string("w.bin"), offset = uint64(64)))];
        tensor<fp16, [4, 1]> s = const()[val = tensor<fp16, [4, 1]>([[0x1p-3], [-0x1.8p+0], [inf], [-inf]])];
        tensor<fp16, [4, 8]> w = constexpr_blockwise_shift_scale(data = q, scale = s)[name = string("w")];
        tensor<fp16, [2, 4]> y = linear(weight = w, x = x)[name = string("y")];
        write_state(data = y, input = kept)[name = string("write")];
        tensor<fp16, [2, 2]> a, tensor<fp16, [2, 2]> b = split(axis = int32(1), x = y);
        tensor<fp16, [4, 4]> z = matmul(transpose_x = bool(true), x = y, y = y);
        tensor<fp16, [2, 4]> c = concat(values = (a, b));
    } -> (z, c);
}"""  # noqa: E501
FLEXIBLE = """program(1.0) { func main<ios16>(tensor<fp32, [1, ?]> x)
[FlexibleShapeInformation = tuple<tuple<tensor<string, []>, dict<tensor<string, []>, tensor<int32, [?]>>>>((
("DefaultShapes", {{"x", [1, 5]}}), ("RangeDims", {{"x", [[1, 1], [2, -1]]}})))] {
  tensor<fp32, [1, ?]> y = while_loop(loop_vars = (x))[name = tensor<string, []>("y")]
    (tensor<fp32, [1, ?]> i) { tensor<bool, []> go = less(x = i, y = i); } -> (go)
    (tensor<fp32, [1, ?]> i) { tensor<fp32, [1, ?]> j = add(x = i, y = i); } -> (j);
} -> (y); }"""  # noqa: E501
RANGES = "".join(
    f'shape_range_info {{\n  name: "{name}"\n'
    + "".join(f"  {end}_shape: {size}\n" for end, n in ends.items() for size in (1, n, 64))
    + "}\n"
    for name in ("relu_0.tmp_0", "feed")
    for ends in [{"min": 2, "max": 16, "opt": 4}]
)
COMMAND = (
    "trtexec --onnx=mlp.onnx --minShapes=x:1x2x64 \\\n --optShapes=x:1x4x64 --maxShapes x:1x16x64"
)


def read(name, text=None, inputs=(), **flags):
    if text is not None:
        Path(name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return inspect.read(str(name), list(inputs), selection.parse(installed(), None, **flags))


def ir(rows="8"):
    """Save the small MLP as mlp.xml, and return the text."""
    import openvino as ov

    model = ov.Core().read_model(small_models.mlp(rows=rows))
    if rows != "8":
        model.reshape(ov.PartialShape([1, ov.Dimension(2, 16), 64]))
    ov.save_model(model, "mlp.xml")
    return Path("mlp.xml").read_text()
