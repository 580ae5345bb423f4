"""The stored formats and the table of metrics. docs/reference/results.md describes them."""
