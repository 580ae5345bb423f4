"""What a model or a profile file holds, read without its weights and without its runtime."""
