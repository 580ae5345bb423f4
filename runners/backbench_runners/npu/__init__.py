"""The integer NPU emulator. docs/concepts/npu.md states its arithmetic."""
