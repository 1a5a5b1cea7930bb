"""The zone's temperature against its set points."""

import numpy as np
from pydantic import Field

from portfolio.analysis.interfaces import Duration, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.rules.setpoint import find_sustained_deviation
from portfolio.core.findings import Finding, Impact
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.points import OCCUPIED
from portfolio.equipment.vav import points
from portfolio.equipment.vav.faults import ZONE_TEMP_NOT_MET
from portfolio.equipment.vav.run_state import fill_between

HALF_DEADBAND_K = 1.0  # a controller with one set point lets the zone float by about this much


class ZoneParameters(RuleParameters):
    tolerance: float = Field(2.0, gt=0, description="The error allowed beyond the set points, in K.")
    min_duration: Duration = Field(3 * 3600, description="How long the error must last without a break.")


def evaluate_zone_temp(context: RuleContext, parameters: ZoneParameters) -> RuleResult:
    trend = context.day.trend
    zone, setpoint = trend[points.ZONE_TEMP], trend[points.ZONE_TEMP_SETPOINT]
    lower, upper = trend[points.ZONE_TEMP_HEATING_SETPOINT], trend[points.ZONE_TEMP_COOLING_SETPOINT]
    lower = np.where(np.isnan(lower), setpoint - HALF_DEADBAND_K, lower)
    upper = np.where(np.isnan(upper), setpoint + HALF_DEADBAND_K, upper)
    error = zone - np.fmin(np.fmax(zone, lower), upper)
    has_setpoint = np.isfinite(lower) | np.isfinite(upper)
    applicable = context.steady_state & np.isfinite(zone) & has_setpoint & (trend[OCCUPIED] != 0)
    min_seconds = parameters.min_duration / context.machine.sensitivity
    deviating = find_sustained_deviation(error, applicable, trend.step, parameters.tolerance, min_seconds)
    findings: list[Finding] = []
    for direction, mask in (("above", error > 0), ("below", error < 0)):
        if seconds := context.count_seconds(mask := mask & deviating & context.today):
            mean_error = compute_masked_mean(error, mask)
            why = (
                f"The zone averaged {compute_masked_mean(zone, mask):.1f} °C for {format_duration(seconds)}, "
                f"{abs(mean_error):.1f} K {direction} the range of its set points."
            )
            impact = Impact(
                hours_off_setpoint=seconds / 3600, degree_hours=round(abs(mean_error) * seconds / 3600, 2)
            )
            findings += context.build_findings(
                ZONE_TEMP_NOT_MET, fill_between(mask), why, magnitude=round(mean_error, 1), impact=impact
            )
    result = context.build_result(findings, [ZONE_TEMP_NOT_MET], applicable)
    return (
        result if applicable.any() else result.replace(skip_reason="the zone was unoccupied, or had no data")
    )


ZONE_TEMP_RULE = Rule(
    "zone_temp",
    (ZONE_TEMP_NOT_MET,),
    evaluate_zone_temp,
    ZoneParameters(),
    required_points=(points.ZONE_TEMP, points.ZONE_SETPOINTS),
)
