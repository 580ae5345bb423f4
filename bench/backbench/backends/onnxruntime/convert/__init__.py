"""The conversions that only ONNX Runtime has. They run in a worker."""
