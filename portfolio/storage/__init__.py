"""Cubes, model files and results."""
