"""Where a model's time goes, and where a reduced precision goes wrong."""
