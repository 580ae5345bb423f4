"""The version of backbench."""

VERSION = "0.1.0"
