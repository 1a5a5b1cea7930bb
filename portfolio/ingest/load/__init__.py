"""Validation, resampling and merging, shared by all sources."""
