"""Timestamp parsing and localisation."""
