"""Header rows, column roles and cell values."""
