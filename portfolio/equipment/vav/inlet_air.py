"""The temperature of the air that reaches a box, which is a reference for its air handler's supply sensor."""

import numpy as np

from portfolio.analysis.air_side import CLOSED_THRESHOLD
from portfolio.analysis.interfaces import Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.running import compute_uptime
from portfolio.core.timeseries import compute_hourly_means
from portfolio.equipment.vav import points
from portfolio.equipment.vav.run_state import compute_flowing_mask

COIL_COOLDOWN_SECONDS = 1800  # a reheat coil warms the air for this long after its valve closes


def measure_inlet_air(context: RuleContext, _: RuleParameters) -> RuleResult:
    """Return the hourly means (°C) of the inlet sensor, or else of discharge air while reheat is off."""
    if context.machine.fed_by is None:
        return RuleResult()
    trend = context.day.trend
    is_reheat_off = np.where(trend[points.REHEAT_COMMAND] <= CLOSED_THRESHOLD, 1.0, 0.0)
    is_unheated = compute_uptime(is_reheat_off, trend.step) >= COIL_COOLDOWN_SECONDS
    discharge, inlet = (
        np.where(is_unheated, trend[points.DISCHARGE_AIR_TEMP], np.nan),
        trend[points.INLET_AIR_TEMP],
    )
    temperature = np.where(compute_flowing_mask(context), np.where(np.isnan(inlet), discharge, inlet), np.nan)
    return RuleResult(statistics={"hourly_temp": compute_hourly_means(context.day, temperature)})


INLET_AIR_RULE = Rule(
    "inlet_air",
    (),
    measure_inlet_air,
    RuleParameters(),
    required_points=((points.INLET_AIR_TEMP, points.DISCHARGE_AIR_TEMP),),
    counts_towards_coverage=False,
)
