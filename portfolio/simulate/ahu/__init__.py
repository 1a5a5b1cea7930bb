"""The air handler simulation."""
