"""Converts ONNX to a Core ML package, through onnx2coreml."""
