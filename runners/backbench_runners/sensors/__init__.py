"""Reads the hardware beside a model's calls: energy, and a GPU's clocks, users and memory."""
