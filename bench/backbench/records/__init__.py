"""The stored formats and the table of metrics. docs/results.md describes them."""
