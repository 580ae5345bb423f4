"""Generates tokens greedily with a decoder, and with its encoder if it has one."""
