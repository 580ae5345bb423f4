"""Measures backbench itself. docs/benchmarks.md has the method and the current figures."""
