"""Integer arithmetic on arrays. Nothing here knows about ONNX."""
