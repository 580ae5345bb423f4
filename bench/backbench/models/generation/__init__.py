"""Describes a decoder, and its encoder if it has one, as one model that generates tokens."""
