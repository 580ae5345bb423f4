"""Compares a shipped pipeline with a plain script that chains its models."""
