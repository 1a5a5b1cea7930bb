"""The AHU fault classifier and its training."""
