"""Scenario files, and the cases, shapes and inputs that they stand for."""
