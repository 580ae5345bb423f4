"""The integer NPU emulator. docs/concepts/npu-arithmetic.md states its arithmetic."""
