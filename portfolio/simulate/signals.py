"""Types and array helpers that the simulation loops share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from portfolio.core.timeseries import FloatArray

type Columns = dict[str, FloatArray]  # arrays of shape (time, unit), by name


class Signals(NamedTuple):
    """The output of a simulation loop."""

    logged: Columns  # by point
    true: Columns  # by sensor: the value without sensor error
    power: Columns  # by end use, kW


def split_columns(names: Sequence[str], values: FloatArray) -> Columns:
    """Return views of `values`, which has shape (time, name, unit)."""
    return dict(zip(names, values.swapaxes(0, 1), strict=True))


def clip_fraction(values: FloatArray) -> FloatArray:
    """Clip to the range 0 to 1, at a third of the cost of `np.clip` on short arrays."""
    return np.minimum(np.maximum(values, 0), 1)


def compute_lag_gain(step: int, time_constant: FloatArray | float) -> FloatArray:
    """Return the fraction of its remaining error that a first-order lag removes in `step` seconds."""
    return np.asarray(1 - np.exp(-step / time_constant), np.float32)
