"""Trend export files."""
