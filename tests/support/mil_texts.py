"""The text of a small ML program with a flexible input, as Apple's compiler writes it."""

FLEXIBLE = '[FlexibleShapeInformation = tuple<tuple<string, dict<string, tensor<int32, [?]>>>>(((\
"DefaultShapes", {{"x", [1, 8, 64]}}), ("RangeDims", {{"x", [[1, 1], [2, 32], [64, 64]]}})))]'
PROGRAM = f"""program(1.3)
{{
    func main<ios17>(tensor<fp32, [1, ?, 64]> x) {FLEXIBLE} {{
        tensor<fp16, [1, ?, 64]> half = cast(dtype = to_half, x = x)[name = string("cast")];
        tensor<fp16, [128, 64]> w = const()[name = string("w")];
        tensor<fp16, [1, ?, 128]> y = linear(weight = w, x = half)[name = string("y")];
    }} -> (y);
}}
"""
