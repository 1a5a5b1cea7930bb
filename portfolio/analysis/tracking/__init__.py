"""Stage 2: from daily evidence to faults that open, continue and close."""
