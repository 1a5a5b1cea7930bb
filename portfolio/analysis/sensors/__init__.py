"""Sensor fault detection, isolation and accommodation (SFDIA)."""
