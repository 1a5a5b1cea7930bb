"""The soft-sensor and forecast networks, and their training."""
