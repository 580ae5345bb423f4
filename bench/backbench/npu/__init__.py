"""Compiles models for the emulated NPU, audits their nodes, and tunes their configs."""
