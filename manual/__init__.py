"""The tools that keep the manual in docs/ true. docs/development.md describes them."""
