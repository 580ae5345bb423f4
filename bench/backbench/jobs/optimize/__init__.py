"""Searches for the fastest model that is good enough, and hands it over."""
