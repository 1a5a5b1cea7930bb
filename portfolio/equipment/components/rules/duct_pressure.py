"""Duct static pressure that stays away from its set point."""

import numpy as np
from pydantic import Field

from portfolio.analysis.guideline36 import DUCT_PRESSURE_TOLERANCE_PA, FAN_SPEED_TOLERANCE, FULL_COMMAND
from portfolio.analysis.interfaces import Duration, FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.rules.setpoint import find_sustained_deviation
from portfolio.core import points
from portfolio.core.findings import Finding
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean, fill_short_gaps
from portfolio.core.timeseries import SECONDS_PER_HOUR
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.points import FAN_POINTS

MIN_RUN_SECONDS = 30 * 60  # Guideline 36's alarm delay

DUCT_PRESSURE_NOT_MET = FaultType(
    points.DUCT_STATIC_PRESSURE,
    "setpoint_not_met",
    "performance",
    title="Duct pressure is off its set point",
    description="Duct pressure is 20% from its set point, or 25 Pa below it at full fan speed, for 3 hours.",
    action="Release any override or speed limit on the fan. If it runs at full speed, check the belt, the "
    "filters, the fire dampers and the duct for leaks. Then check the pressure sensor and its tubing.",
    plot_points=(points.DUCT_STATIC_PRESSURE, points.DUCT_STATIC_PRESSURE_SETPOINT, *FAN_POINTS),
    confounding_sensors=(points.DUCT_STATIC_PRESSURE,),
)


class DuctPressureParameters(RuleParameters):
    tolerance: float = Field(0.2, gt=0, description="The accepted error, as a fraction of the set point.")
    min_duration: Duration = Field(3 * SECONDS_PER_HOUR, description="The least total time in a day.")


def evaluate_duct_pressure(context: RuleContext, parameters: DuctPressureParameters) -> RuleResult:
    trend = context.day.trend
    pressure, setpoint = trend[points.DUCT_STATIC_PRESSURE], trend[points.DUCT_STATIC_PRESSURE_SETPOINT]
    speed, error = trend[points.SUPPLY_FAN_SPEED], fill_short_gaps(pressure - setpoint, trend.step)
    applicable = context.steady_state & ~np.isnan(error) & ~(setpoint <= DUCT_PRESSURE_TOLERANCE_PA)
    if not context.meets_min_total(applicable, parameters.min_duration):
        return RuleResult(skip_reason="duct pressure was not under control for long enough")
    # A shortfall at full speed is Guideline 36's condition 1, and has its tolerance.
    is_saturated = (speed >= FULL_COMMAND - FAN_SPEED_TOLERANCE) & (error < 0)
    tolerance = np.fmax(
        np.where(is_saturated, 0, parameters.tolerance * setpoint), DUCT_PRESSURE_TOLERANCE_PA
    )
    deviation = find_sustained_deviation(error, applicable, trend.step, tolerance, MIN_RUN_SECONDS)
    findings: list[Finding] = []
    for is_on_side in (error < 0, error > 0):
        if context.meets_min_total(mask := deviation & is_on_side & context.today, parameters.min_duration):
            mean_speed = compute_masked_mean(speed, mask)
            why = (
                f"For {format_duration(context.count_seconds(mask))}, duct pressure averaged "
                f"{compute_masked_mean(pressure, mask):.0f} Pa, against a set point of "
                f"{compute_masked_mean(setpoint, mask):.0f} Pa"
                + ("." if np.isnan(mean_speed) else f", with the fan at {mean_speed:.0%} speed.")
            )
            impact = energy_impact.estimate_excess_pressure_impact(context.machine, trend, mask, error)
            impact = impact.replace(hours_off_setpoint=context.count_seconds(mask) / SECONDS_PER_HOUR)
            magnitude = compute_masked_mean(error, mask)
            findings += context.build_day_findings(
                DUCT_PRESSURE_NOT_MET, mask, why, impact, magnitude=magnitude
            )
    return context.build_result(findings, [DUCT_PRESSURE_NOT_MET], applicable)


DUCT_PRESSURE_RULE = Rule(
    "duct_pressure",
    (DUCT_PRESSURE_NOT_MET,),
    evaluate_duct_pressure,
    DuctPressureParameters(),
    required_points=(points.DUCT_STATIC_PRESSURE, points.DUCT_STATIC_PRESSURE_SETPOINT),
    counts_towards_coverage=False,
)
