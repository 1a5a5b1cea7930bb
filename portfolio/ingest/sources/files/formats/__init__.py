"""File formats, read as batches of cells."""
