"""Prepares cases, times them in workers, and checks their outputs."""
