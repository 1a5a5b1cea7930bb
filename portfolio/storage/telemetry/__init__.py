"""Telemetry in Zarr cubes."""
