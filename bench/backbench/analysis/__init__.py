"""Turns stored records into findings: recommendations, verdicts, trends and profiles."""
