"""ONNX operators on integer kernels."""
