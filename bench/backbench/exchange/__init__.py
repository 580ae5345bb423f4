"""Reads and writes other tools' files, and talks to git and GitHub."""
