"""A temperature that leaves the set point which it is known to hold.

The configuration does not say which sensor a set point controls, so that is learnt: it is the sensor that has
held the set point on most earlier days.
"""

import numpy as np
from pydantic import Field

from portfolio.analysis.interfaces import WILDCARD, FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.analysis.rules.setpoint import find_sustained_deviation
from portfolio.core.findings import FaultRef, Finding, Impact
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.points import format_name
from portfolio.core.timeseries import BoolArray, FloatArray
from portfolio.equipment.components.air_path import MIN_CONDITION_SECONDS, average_trend

ROOM_TEMP = 20.0  # °C
# A loop that works far from room temperature, such as a boiler's, swings by this share of the distance.
RELATIVE_TOLERANCE = 0.1
MIN_HELD_RATIO = 0.9  # of a day's running, for the day to count as held
MIN_HELD_DAYS = 5
MIN_DEVIATION_RATIO = 6.0  # the error summed over a day, in hours at the tolerance
CONFIDENCE = 0.85  # without a run signal, the machine may have been switched off

SETPOINT_NOT_MET = FaultType(
    WILDCARD,
    "setpoint_not_met",
    "performance",
    title="{component} off its set point",
    description="A temperature that usually holds its set point stays away from it.",
    action="Check that the machine is enabled and has no lockout or alarm, and check its load.",
    suppresses=(FaultRef(WILDCARD, "unexplained_change"),),
)


class SetpointParameters(RuleParameters):
    tolerance: float = Field(2.0, gt=0, description="The least error, in K, that counts as off set point.")


def evaluate_setpoints(context: RuleContext, parameters: SetpointParameters) -> RuleResult:
    """Propose a finding for every temperature sensor. The statistics say which ones held a set point."""
    temperatures = {
        name: point for name, point in context.machine.points.items() if point.quantity == "temperature"
    }
    setpoint_names = [name for name, point in temperatures.items() if point.role == "setpoint"]
    if not setpoint_names:
        return RuleResult()
    trend = average_trend(context.day.trend)
    findings, applicable_seconds, statistics = [], {}, {}
    for sensor in filter(temperatures.__contains__, context.machine.sensors):
        setpoints = np.array([trend[name] for name in setpoint_names])
        nearest = np.nan_to_num(np.abs(setpoints - trend[sensor]), nan=np.inf).argmin(axis=0)
        setpoint = setpoints[nearest, np.arange(len(trend))]
        error = trend[sensor] - setpoint
        tolerance = np.maximum(parameters.tolerance, RELATIVE_TOLERANCE * np.abs(setpoint - ROOM_TEMP))
        applicable = context.steady_state & np.isfinite(error)
        if (seconds := context.count_seconds(applicable)) < MIN_CONDITION_SECONDS:
            continue
        applicable_seconds[FaultRef(sensor, SETPOINT_NOT_MET.fault)] = seconds
        held_seconds = context.count_seconds(applicable & (np.abs(error) <= tolerance))
        statistics[sensor] = float(held_seconds >= MIN_HELD_RATIO * seconds)
        mask = find_sustained_deviation(error, applicable, trend.step, tolerance, MIN_CONDITION_SECONDS)
        deviation = np.abs(error / tolerance)[mask].sum() * trend.step / 3600
        if (
            deviation * context.machine.sensitivity >= MIN_DEVIATION_RATIO
            and (mask := mask & context.today).any()
        ):
            findings.append(_build_finding(context, sensor, error, mask))
    return RuleResult(
        findings=tuple(findings), applicable_seconds=applicable_seconds, statistics=dict(statistics)
    )


def track_setpoints(context: TrackingContext, _: SetpointParameters) -> RuleResult:
    """Count each sensor's held and other days, and keep the findings of the sensors under control."""
    counts = {name: days for name, days in context.previous_statistics.items() if isinstance(days, list)}
    controlled = {name for name, (held, other) in counts.items() if held >= max(MIN_HELD_DAYS, other)}
    for name, is_held in context.result.statistics.items():
        held, other = counts.get(name, [0.0, 0.0])
        # The days of a fault do not count against the loop, or a long fault would hide itself.
        counts[name] = [held + bool(is_held), other + (not is_held and name not in controlled)]
    findings = tuple(one for one in context.result.findings if one.component in controlled)
    return context.result.replace(findings=findings, statistics=counts)


def _build_finding(context: RuleContext, sensor: str, error: FloatArray, mask: BoolArray) -> Finding:
    trend, indexes, seconds = context.day.trend, np.flatnonzero(mask), context.count_seconds(mask)
    mean_error, hours = compute_masked_mean(error, mask), seconds / 3600
    reading = compute_masked_mean(trend[sensor], mask)
    why = (
        f"The {format_name(sensor)} was {reading:.1f} °C, {abs(mean_error):.1f} K "
        f"{'above' if mean_error > 0 else 'below'} its set point, for {format_duration(seconds)}."
    )
    return SETPOINT_NOT_MET.build_finding(
        trend.get_time(indexes[0]),
        min(trend.get_time(indexes[-1] + 1), context.day.end),
        why,
        component=sensor,
        magnitude=round(mean_error, 2),
        confidence=CONFIDENCE,
        impact=Impact(
            hours_off_setpoint=hours, degree_hours=compute_masked_mean(np.abs(error), mask) * hours
        ),
    )


SETPOINT_RULE = Rule(
    "temperature_setpoint",
    (SETPOINT_NOT_MET,),
    evaluate_setpoints,
    SetpointParameters(),
    track=track_setpoints,
    counts_towards_coverage=False,
)
