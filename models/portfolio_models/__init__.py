"""The three networks and their training."""
