"""The ONNX Runtime runner."""
