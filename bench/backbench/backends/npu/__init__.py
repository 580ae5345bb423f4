"""The emulated NPU's backend: it compiles models, audits their nodes and tunes their configs."""
