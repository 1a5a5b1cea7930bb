"""When a box runs, and the measurements that several of its rules share."""

import numpy as np

from portfolio.analysis.rules.context import RuleContext
from portfolio.core.equipment import Equipment
from portfolio.core.points import OCCUPIED
from portfolio.core.timeseries import BoolArray, FloatArray, Trend
from portfolio.equipment.vav import points

NO_FLOW_RATIO = 0.1  # of the set point or the peak; a velocity sensor cannot resolve less
MIN_FLOW = 0.01  # m³/s; a lower reading is noise, and a lower set point asks for a closed damper


def compute_box_run_state(machine: Equipment, trend: Trend) -> FloatArray:
    """Return 1 where air flows or the zone is occupied, 0 where neither, and NaN without data."""
    flow, occupied = trend[points.AIR_FLOW], trend[OCCUPIED]
    peak = np.fmax.reduce(np.fmax(flow, trend[points.AIR_FLOW_SETPOINT]), initial=0)
    is_off = (flow <= max(NO_FLOW_RATIO * peak, MIN_FLOW)) | (np.isnan(flow) & (occupied == 0))
    return np.where(np.isfinite(trend.values).any(axis=1), ~is_off | (occupied == 1), np.nan)


def compute_flowing_mask(context: RuleContext) -> BoolArray:
    """Return the steady-state samples in which air flows, or is assumed to for lack of a flow reading."""
    trend = context.raw_day.trend
    return context.steady_state & ~(trend[points.AIR_FLOW] < NO_FLOW_RATIO * trend[points.AIR_FLOW_SETPOINT])


def fill_between(mask: BoolArray) -> BoolArray:
    """Return a mask from the first to the last True of `mask`, so that a day has one finding of a fault."""
    return np.logical_or.accumulate(mask) & np.logical_or.accumulate(mask[::-1])[::-1]
