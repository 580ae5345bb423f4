"""Core ML, whose models can be read and converted on any OS, and run only on macOS."""

ONNX_TENSORS = "backbench.onnx_tensors"
"""The key in a converted package's metadata that gives each ONNX tensor's name there, and rank."""
