"""Reads trend exports and live sources into the telemetry cubes."""

lazy from portfolio.ingest.pipeline import ingest, ingest_samples

__all__ = ["ingest", "ingest_samples"]
