"""Set points that stay at their design values when the load would allow a reset."""

from dataclasses import dataclass

import numpy as np
from pydantic import Field

from portfolio.analysis.interfaces import FaultType, Rule, RuleParameters, RuleResult, Statistics
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.core import points
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import SECONDS_PER_HOUR, BoolArray, FloatArray
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.rules.occupancy import compute_occupied_mode_mask

MIN_OBSERVED_SECONDS = 4 * SECONDS_PER_HOUR
TEMPERATURE_RESOLUTION_K, PRESSURE_RESOLUTION_PA = 0.2, 5.0  # a set point that moves less is constant
RESET_OUTDOOR_TEMP_C = 16.0  # Guideline 36 has fully reset supply air below this outdoor temperature
MAX_UNRESET_SETPOINT_C = 16.0  # a warmer set point leaves little to save
DESIGN_SETPOINT_C = 14.0  # a set point this cold has not been reset, whatever the weather so far
# A warmer one may be the limit of a reset, unless it is the same in weather beyond both of these.
COOL_WEATHER_C, WARM_WEATHER_C = 10.0, 18.0
MIN_UNRESET_PRESSURE_PA = 150.0
MIN_SPEED_RANGE = 0.1  # shows a varying load, which a reset would follow
# Under a steady part load, a set point may be at the low limit of a reset, unless it is as high as this.
MAX_PART_LOAD_SPEED, DESIGN_PRESSURE_PA = 0.7, 300.0

NO_TEMPERATURE_RESET = FaultType(
    points.SUPPLY_AIR_TEMP_SETPOINT,
    "no_reset",
    "opportunity",
    title="Supply air temperature is never reset",
    description="The supply air set point stays at one cold value for 40 running days, in cool weather too.",
    action="Raise the set point in cool weather, by zone demand or by outdoor temperature. If a reset is "
    "programmed, look for an override or for one zone that always calls for cooling.",
    plot_points=(points.SUPPLY_AIR_TEMP, points.SUPPLY_AIR_TEMP_SETPOINT, points.OUTDOOR_AIR_TEMP),
)
NO_PRESSURE_RESET = FaultType(
    points.DUCT_STATIC_PRESSURE_SETPOINT,
    "no_reset",
    "opportunity",
    title="Duct pressure is never reset",
    description="The duct pressure set point stays at one value for 40 running days, at part load too.",
    action="Lower the set point until one zone damper is nearly open, by trim and respond. If a reset is "
    "programmed, look for an override or for one zone that always calls for air.",
    plot_points=(points.DUCT_STATIC_PRESSURE, points.DUCT_STATIC_PRESSURE_SETPOINT, points.SUPPLY_FAN_SPEED),
)


class ResetParameters(RuleParameters):
    min_day_count: int = Field(40, ge=1, description="The running days for which the set point is constant.")


class TemperatureResetParameters(ResetParameters):
    reset: float = Field(3.0, gt=0, description="The saving assumes this much warmer supply air, K.")
    reheated_share: float = Field(0.3, ge=0, le=1, description="The share of the air that zones reheat.")


class PressureResetParameters(ResetParameters):
    reset: float = Field(0.25, gt=0, lt=1, description="The saving assumes a set point lower by this share.")


@dataclass(frozen=True)
class _ConstantPeriod:
    """The running days for which a set point has had one value, and the range of the load over them."""

    setpoint: float = np.nan
    day_count: float = 0.0
    min_load: float = np.nan
    max_load: float = np.nan


def evaluate_temperature_reset(context: RuleContext, parameters: TemperatureResetParameters) -> RuleResult:
    trend = context.day.trend
    setpoint, outdoor_temp = trend[points.SUPPLY_AIR_TEMP_SETPOINT], trend[points.OUTDOOR_AIR_TEMP]
    mask = compute_occupied_mode_mask(context) & ~np.isnan(setpoint + outdoor_temp)
    result = _measure_period(
        context, NO_TEMPERATURE_RESET, mask, setpoint, outdoor_temp, TEMPERATURE_RESOLUTION_K
    )
    mask &= outdoor_temp < RESET_OUTDOOR_TEMP_C
    if not (result.statistics.get("day_count") and mask.any()):
        return result
    why = (
        f"The supply air set point stayed at {compute_masked_mean(setpoint, mask):.1f} °C for "
        f"{format_duration(context.count_seconds(mask))} with outdoor air at "
        f"{compute_masked_mean(outdoor_temp, mask):.1f} °C. The saving is that of raising it by "
        f"{parameters.reset:.1f} K."
    )
    impact = energy_impact.estimate_temperature_reset_impact(
        context.machine, trend, mask, parameters.reset, parameters.reheated_share
    )
    return result.replace(findings=context.build_day_findings(NO_TEMPERATURE_RESET, mask, why, impact))


def evaluate_pressure_reset(context: RuleContext, parameters: PressureResetParameters) -> RuleResult:
    trend = context.day.trend
    setpoint, speed = trend[points.DUCT_STATIC_PRESSURE_SETPOINT], trend[points.SUPPLY_FAN_SPEED]
    mask = compute_occupied_mode_mask(context) & ~np.isnan(setpoint + speed)
    result = _measure_period(context, NO_PRESSURE_RESET, mask, setpoint, speed, PRESSURE_RESOLUTION_PA)
    if not result.statistics.get("day_count"):
        return result
    why = (
        f"The duct pressure set point stayed at {compute_masked_mean(setpoint, mask):.0f} Pa, with the fan "
        f"at {compute_masked_mean(speed, mask):.0%} speed on average. The saving is that of lowering it "
        f"by {parameters.reset:.0%}."
    )
    impact = energy_impact.estimate_excess_pressure_impact(
        context.machine, trend, mask, parameters.reset * setpoint
    )
    return result.replace(findings=context.build_day_findings(NO_PRESSURE_RESET, mask, why, impact))


def _measure_period(
    context: RuleContext,
    fault_type: FaultType,
    mask: BoolArray,
    setpoint: FloatArray,
    load: FloatArray,
    resolution: float,
) -> RuleResult:
    """Return today's `_ConstantPeriod` as statistics: one day if `setpoint` is constant, and else none."""
    if context.count_seconds(mask) < MIN_OBSERVED_SECONDS:
        return RuleResult(skip_reason="the unit did not run for long enough to show a reset")
    if np.ptp(setpoint[mask]) > resolution:
        return context.build_result((), [fault_type], mask).replace(statistics={"day_count": 0.0})
    today = _ConstantPeriod(
        float(setpoint[mask].mean()), 1.0, float(load[mask].min()), float(load[mask].max())
    )
    return RuleResult(statistics=vars(today))


def _extend_period(context: TrackingContext, resolution: float) -> _ConstantPeriod:
    """Add today to the constant period, or start a new period if the set point has changed."""
    previous = _ConstantPeriod(*map(context.get_previous, vars(_ConstantPeriod())))
    if not context.result.statistics:
        return previous
    today = _ConstantPeriod(*map(context.get_today, vars(previous)))
    if not abs(today.setpoint - previous.setpoint) <= resolution:
        return today
    return _ConstantPeriod(
        previous.setpoint,
        previous.day_count + 1,
        min(previous.min_load, today.min_load),
        max(previous.max_load, today.max_load),
    )


def _confirm(
    context: TrackingContext,
    fault_type: FaultType,
    period: _ConstantPeriod,
    is_wasteful: bool,
    min_day_count: int,
) -> RuleResult:
    statistics: Statistics = {name: value for name, value in vars(period).items() if not np.isnan(value)}
    result = context.confirm_findings(lambda _: is_wasteful and period.day_count >= min_day_count, statistics)
    if context.result.findings and not is_wasteful:  # constant, but at a value that needs no reset
        seconds = sum(finding.end - finding.start for finding in context.result.findings)
        return result.replace(applicable_seconds={fault_type.ref: seconds})
    return result


def track_temperature_reset(context: TrackingContext, parameters: TemperatureResetParameters) -> RuleResult:
    period = _extend_period(context, TEMPERATURE_RESOLUTION_K)
    max_setpoint = MAX_UNRESET_SETPOINT_C if period.max_load >= WARM_WEATHER_C else DESIGN_SETPOINT_C
    is_wasteful = period.setpoint <= max_setpoint and period.min_load <= COOL_WEATHER_C
    return _confirm(context, NO_TEMPERATURE_RESET, period, is_wasteful, parameters.min_day_count)


def track_pressure_reset(context: TrackingContext, parameters: PressureResetParameters) -> RuleResult:
    period = _extend_period(context, PRESSURE_RESOLUTION_PA)
    has_varying_load = period.max_load - period.min_load >= MIN_SPEED_RANGE
    min_setpoint = MIN_UNRESET_PRESSURE_PA if has_varying_load else DESIGN_PRESSURE_PA
    is_wasteful = period.setpoint >= min_setpoint and (
        has_varying_load or period.min_load <= MAX_PART_LOAD_SPEED
    )
    return _confirm(context, NO_PRESSURE_RESET, period, is_wasteful, parameters.min_day_count)


TEMPERATURE_RESET_RULE = Rule(
    "supply_air_reset",
    (NO_TEMPERATURE_RESET,),
    evaluate_temperature_reset,
    TemperatureResetParameters(),
    required_points=(points.SUPPLY_AIR_TEMP_SETPOINT, points.OUTDOOR_AIR_TEMP),
    track=track_temperature_reset,
    counts_towards_coverage=False,
)
PRESSURE_RESET_RULE = Rule(
    "duct_pressure_reset",
    (NO_PRESSURE_RESET,),
    evaluate_pressure_reset,
    PressureResetParameters(),
    required_points=(points.DUCT_STATIC_PRESSURE_SETPOINT, points.SUPPLY_FAN_SPEED),
    track=track_pressure_reset,
    counts_towards_coverage=False,
)
