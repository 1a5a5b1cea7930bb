"""One package for each equipment type, and the registry that lists them."""
