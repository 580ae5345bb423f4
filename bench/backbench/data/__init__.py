"""Reads users' files of samples."""
