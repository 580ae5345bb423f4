"""Reads tables and lines of text, one row at a time."""
