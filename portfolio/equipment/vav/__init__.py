"""Variable air volume (VAV) terminal boxes, with or without reheat."""
