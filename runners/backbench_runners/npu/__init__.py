"""The integer NPU emulator. docs/npu.md states its arithmetic."""
