"""Packaged rooftop units, with staged direct-expansion cooling and gas or electric heat."""
