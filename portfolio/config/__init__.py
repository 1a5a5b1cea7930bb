"""`portfolio.toml` and the environment settings."""
