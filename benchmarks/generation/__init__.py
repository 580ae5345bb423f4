"""Compares generation with the runtimes' own libraries for it."""
