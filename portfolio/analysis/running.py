"""When a machine runs, and when it has run long enough to be in steady state."""

from collections.abc import Iterable

import numpy as np

from portfolio.core.equipment import Equipment
from portfolio.core.points import SUPPLY_FAN_SPEED, SUPPLY_FAN_STATUS
from portfolio.core.timeseries import BoolArray, FloatArray, Trend

IDLE_FRACTION_OF_PEAK = 0.05  # a tachometer or a power meter at rest seldom reads exactly zero
PARTIAL_INTERVAL_SPEED_RATIO = 0.55  # of the usual fan speed
MAX_STATUS_LAG_SECONDS = 1800  # a status can differ from the airflow for this long around a start or a stop


def running_state(machine: Equipment, trend: Trend) -> FloatArray:
    """Return, for each sample of `trend`, 1 if the machine runs, 0 if it is off, and NaN if unknown."""
    return machine.type.compute_run_state(machine, trend)


def list_running_points(machine: Equipment) -> list[str]:
    return [name for name, point in machine.points.items() if point.role == "running"]


def has_run_signal(machine: Equipment) -> bool:
    """Return whether a point reports the run state. Otherwise the state is inferred or assumed."""
    return bool({SUPPLY_FAN_STATUS, SUPPLY_FAN_SPEED} & machine.points.keys() or list_running_points(machine))


def combine_run_signals(trend: Trend, signals: Iterable[str]) -> FloatArray:
    """Return the run state (1, 0 or NaN) that the first valid point in `signals` gives at each sample."""
    state = np.full(len(trend), np.nan)
    for name in signals:
        values = trend[name]
        is_command = name in (SUPPLY_FAN_STATUS, SUPPLY_FAN_SPEED)
        threshold = 0.0 if is_command else IDLE_FRACTION_OF_PEAK * float(np.fmax.reduce(values, initial=0))
        state = np.where(np.isnan(state) & np.isfinite(values), values > threshold, state)
    return state


def compute_generic_run_state(machine: Equipment, trend: Trend) -> FloatArray:
    """Use the points with the role "running". A machine without any runs whenever it has data."""
    if signals := list_running_points(machine):
        return combine_run_signals(trend, signals)
    return np.where(np.isfinite(trend.values).any(axis=1), 1.0, np.nan)


def compute_uptime(running: FloatArray, step: int) -> FloatArray:
    """Return the seconds since the last start at each sample. A short gap in `running` is not a stop."""
    indexes = np.arange(len(running))
    last_on_index = np.maximum.accumulate(np.where(running == 1, indexes, -1))
    is_stopped = (running == 0) | ((indexes - last_on_index) * step > MAX_STATUS_LAG_SECONDS)
    return (indexes - 1 - np.maximum.accumulate(np.where(is_stopped, indexes, -1))) * float(step)


def exclude_partial_intervals(trend: Trend, running: FloatArray) -> FloatArray:
    """Set `running` to 0 in long intervals whose mean fan speed shows that the fan ran for only a part."""
    speed = trend[SUPPLY_FAN_SPEED]
    is_on = (running == 1) & np.isfinite(speed)
    if trend.step < MAX_STATUS_LAG_SECONDS or not is_on.any():
        return running
    usual_speed = np.quantile(speed[is_on], 0.75)
    return np.where(is_on & (speed < PARTIAL_INTERVAL_SPEED_RATIO * usual_speed), 0, running)


def compute_steady_state_mask(machine: Equipment, running: FloatArray, step: int) -> BoolArray:
    """Return the running samples after the start-up transient and before the interval of a stop."""
    is_stopping = np.append(running[1:] == 0, False)
    return (running == 1) & (compute_uptime(running, step) >= machine.type.startup_seconds) & ~is_stopping
