"""Compares `backbench optimize` with the quantizers of ONNX Runtime and NNCF."""
