"""ONNX Runtime, whose CPU provider also gives the reference outputs of ONNX models."""
