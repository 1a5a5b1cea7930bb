"""Value types and helpers, with no I/O."""
