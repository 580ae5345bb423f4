"""Scores a case by its model's task, beside the reference on the same samples."""
