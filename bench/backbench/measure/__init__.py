"""Runs plans: workers, interleaved timing, accuracy, and the rows that come of them."""
