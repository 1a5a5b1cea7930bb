"""Heating and cooling commanded at the same time, other than to dehumidify."""

from dataclasses import replace

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import compute_setpoint_error
from portfolio.analysis.interfaces import Duration, FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.psychrometrics import compute_humidity_ratio
from portfolio.analysis.rules.context import RuleContext
from portfolio.core import points
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean, fill_short_gaps
from portfolio.core.timeseries import SECONDS_PER_HOUR, BoolArray, find_true_runs
from portfolio.equipment.components import energy_impact
from portfolio.equipment.components.points import VALVE_POINTS
from portfolio.equipment.components.rules.freeze_protection import compute_protective_heating_mask
from portfolio.equipment.components.staging import is_staged

# Outdoor air needs dehumidifying only above this dew point, and so only above this temperature.
MIN_HUMID_DEW_POINT_C = 12.0
MIN_REHEAT_VARIATION = 0.002  # of full stroke; an overridden command does not vary at all
MAX_REHEAT_ERROR_K = 1.0

SIMULTANEOUS_HEATING_COOLING = FaultType(
    "heating_valve",
    "simultaneous_heating_cooling",
    "control",
    title="Heats and cools at once",
    description="Heating and cooling are both commanded above 10% for an hour, other than to dehumidify.",
    action="Release any override on either command, and check that the two loops share a set point or have "
    'a dead band between them. If the unit dehumidifies, add "dehumidification" to its features.',
    plot_points=(points.SUPPLY_AIR_TEMP, *VALVE_POINTS),
    suppresses=(FaultRef("economizer", "heating_while_economizing"),),
)
# A direct expansion unit has no valve to name.
STAGED_HEATING_COOLING = replace(SIMULTANEOUS_HEATING_COOLING, component="compressor")
FAULT_TYPES = (SIMULTANEOUS_HEATING_COOLING, STAGED_HEATING_COOLING)


class OverlapParameters(RuleParameters):
    min_command: float = Field(0.1, ge=0, lt=1, description="Both commands must exceed this fraction.")
    min_duration: Duration = Field(SECONDS_PER_HOUR, description="The shortest overlap that is reported.")


def evaluate_overlap(context: RuleContext, parameters: OverlapParameters) -> RuleResult:
    trend = context.day.trend
    heating, cooling = trend[points.HEATING_VALVE_COMMAND], trend[points.COOLING_VALVE_COMMAND]
    is_overlap = fill_short_gaps(np.minimum(heating, cooling), trend.step) > parameters.min_command
    is_overlap &= ~compute_protective_heating_mask(trend)
    applicable = context.on & (np.maximum(heating, cooling) > parameters.min_command)
    findings: list[Finding] = []
    for start, end in find_true_runs(context.on & is_overlap):
        mask, run = context.build_day_mask(start, end), slice(start, end)
        # The first sample is not counted: one that averages a changeover shows both valves open.
        if not (mask.any() and context.meets_min_duration(start + 1, end, parameters.min_duration)):
            continue
        if _is_dehumidifying(context, run):
            applicable[run] = False
            continue
        why = (
            f"For {format_duration(context.get_duration_seconds(start, end))}, heating was commanded to "
            f"{compute_masked_mean(heating, run):.0%} and cooling to {compute_masked_mean(cooling, run):.0%}."
        )
        impact = energy_impact.estimate_overlap_impact(context.machine, trend, mask)
        has_stages = is_staged(context.machine, trend, "cooling")
        fault_type = STAGED_HEATING_COOLING if has_stages else SIMULTANEOUS_HEATING_COOLING
        findings += context.build_findings(fault_type, mask, why, impact=impact)
    return context.build_result(findings, FAULT_TYPES, applicable)


def _is_dehumidifying(context: RuleContext, run: slice) -> bool:
    """Return whether the weather may be humid, and the unit reheats under control or is declared to."""
    trend = context.day.trend
    if _compute_dry_weather_mask(context)[run].mean() > 0.5:
        return False
    if "dehumidification" in context.machine.features:
        return True
    is_steady = context.steady_state[run]
    heating = trend[points.HEATING_VALVE_COMMAND][run][is_steady]
    is_modulating = compute_masked_mean(np.abs(heating - compute_masked_mean(heating))) > MIN_REHEAT_VARIATION
    error = compute_setpoint_error(trend, trend[points.SUPPLY_AIR_TEMP])[run]
    return is_modulating and not compute_masked_mean(np.abs(error), is_steady) > MAX_REHEAT_ERROR_K


def _compute_dry_weather_mask(context: RuleContext) -> BoolArray:
    trend = context.day.trend
    humidity = np.nan_to_num(trend[points.OUTDOOR_AIR_HUMIDITY], nan=1.0)
    limit = compute_humidity_ratio(np.array(MIN_HUMID_DEW_POINT_C), 1.0)
    return compute_humidity_ratio(trend[points.OUTDOOR_AIR_TEMP], humidity) < limit


SIMULTANEOUS_HEATING_COOLING_RULE = Rule(
    "simultaneous_heating_cooling",
    FAULT_TYPES,
    evaluate_overlap,
    OverlapParameters(),
    required_points=VALVE_POINTS,
    counts_towards_coverage=False,
)
