"""Run records on disk. docs/results.md describes the format."""
