"""Averages and statistics that the detectors share."""
