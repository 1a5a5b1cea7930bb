"""Scoring against injected faults and labels."""
