"""TensorRT, which builds an engine for one NVIDIA GPU."""
