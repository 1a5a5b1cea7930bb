"""A closed-loop simulator of air handlers and refrigeration circuits, with faults of known extent."""

from portfolio.simulate.runner import Run, simulate
from portfolio.simulate.specs import Fault, Unit

__all__ = ["Fault", "Run", "Unit", "simulate"]
