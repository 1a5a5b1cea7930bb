"""Parameterised rules that any equipment type may use."""
