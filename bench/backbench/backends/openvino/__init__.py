"""OpenVINO, which runs ONNX models and its own IR."""
