"""Learns the outdoor damper's minimum position, which shows whether a unit can recirculate air at all."""

import numpy as np

from portfolio.analysis.air_side import CLOSED_THRESHOLD
from portfolio.analysis.interfaces import Statistics
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.core import points
from portfolio.core.timeseries import SECONDS_PER_HOUR, BoolArray

MIN_POSITION = "min_damper_position"
MAX_MINIMUM_POSITION = 0.6  # a ventilation minimum is seldom higher
MIN_OBSERVED_SECONDS = 2 * SECONDS_PER_HOUR
POSITION_QUANTILE = 0.25  # ignores the samples in which the damper is opening or closing
# Dampers are not linear: the position that gives the configured outdoor air fraction can be this much higher.
MAX_POSITION_ABOVE_FRACTION = 0.15


def measure_minimum_position(context: RuleContext, is_occupied: BoolArray) -> Statistics:
    """Return today's low damper position in occupied mode, as a statistic for `learn_minimum_position`."""
    damper = context.day.trend[points.OUTDOOR_DAMPER_COMMAND]
    mask = is_occupied & (damper >= CLOSED_THRESHOLD / 2)
    if context.count_seconds(mask) < MIN_OBSERVED_SECONDS:
        mask = is_occupied & ~np.isnan(damper)
    if context.count_seconds(mask) < MIN_OBSERVED_SECONDS:
        return {}
    return {MIN_POSITION: float(np.quantile(damper[mask], POSITION_QUANTILE))}


def learn_minimum_position(context: TrackingContext) -> float:
    """Return the lowest daily position so far (0 to 1), at most what `min_outdoor_air` implies."""
    configured = context.machine.min_outdoor_air
    limit = 1.0 if configured is None else min(configured + MAX_POSITION_ABOVE_FRACTION, 1.0)
    return min(context.get_previous(MIN_POSITION, 1.0), context.get_today(MIN_POSITION, 1.0), limit)
