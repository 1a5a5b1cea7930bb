"""When the building that a unit serves is occupied."""

from datetime import datetime, time, timedelta
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np

from portfolio.analysis.air_side import CLOSED_THRESHOLD
from portfolio.analysis.rules.context import RuleContext
from portfolio.core import points
from portfolio.core.intervals import MAX_GAP_SECONDS, fill_short_gaps
from portfolio.core.timeseries import BoolArray, FloatArray


@lru_cache(maxsize=1)  # several rules in turn ask for the same context
def compute_occupancy(context: RuleContext) -> FloatArray:
    """Return the occupied fraction of each sample, from the schedule or else `occupied`. NaN is unknown."""
    machine, day, trend = context.machine, context.day, context.day.trend
    if machine.schedule is None:
        # States are logged on change by one mechanism. If the log lost the fan's changes, it is unreliable.
        is_status_wrong = np.abs(trend[points.SUPPLY_FAN_STATUS] - context.running) == 1
        if np.count_nonzero(is_status_wrong) * trend.step > MAX_GAP_SECONDS:
            return np.full(len(trend), np.nan)
        return fill_short_gaps(trend[points.OCCUPIED], trend.step)
    times, seconds = trend.times, np.zeros(len(trend))
    for date in (day.date - timedelta(1), day.date):
        midnight = datetime.combine(date, time(), ZoneInfo(machine.timezone))
        for span in machine.schedule[date.weekday()]:
            start, end = (int((midnight + timedelta(minutes=minute)).timestamp()) for minute in span)
            samples = slice(trend.index(start - trend.step), trend.index(end))
            starts = times[samples]
            ends = starts + trend.step
            seconds[samples] += ends.clip(max=end) - starts.clip(min=start)
    return seconds / trend.step


@lru_cache(maxsize=1)
def compute_occupied_mode_mask(context: RuleContext) -> BoolArray:
    """Mark today's steady-state samples in occupied mode, when the unit should ventilate and economize.

    If occupancy is unknown, a closed damper indicates unoccupied mode, provided that it opens at other times.
    """
    occupancy = compute_occupancy(context)
    damper = context.day.trend[points.OUTDOOR_DAMPER_COMMAND]
    is_closed = damper < CLOSED_THRESHOLD / 2  # a minimum position can be as low as the threshold
    is_recirculating = is_closed & (context.on & (damper > CLOSED_THRESHOLD)).any()
    is_occupied = np.where(np.isnan(occupancy), ~is_recirculating, occupancy > 0)
    return context.steady_state & context.today & is_occupied
