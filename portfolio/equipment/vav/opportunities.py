"""Savings in how a box is set up: a minimum airflow that forces reheat, and a damper that is always open."""

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import CLOSED_THRESHOLD, FULLY_OPEN_THRESHOLD
from portfolio.analysis.interfaces import Rule, RuleParameters, RuleResult, get_number
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.core.findings import Finding
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.equipment.vav import points
from portfolio.equipment.vav.faults import DRIVES_RESET, HIGH_MINIMUM_FLOW
from portfolio.equipment.vav.reheat import estimate_reheat_impact
from portfolio.equipment.vav.run_state import compute_flowing_mask, fill_between

SETPOINT_TOLERANCE = 0.05  # a set point within this fraction of the day's lowest is at the minimum
RECOMMENDED_MINIMUM = 0.3  # of the maximum airflow
DAMPER_REQUEST_FRACTION = 0.7  # Guideline 36 alarms on a zone that makes requests for 70% of its running


class PersistenceParameters(RuleParameters):
    min_day_count: int = Field(
        5, ge=1, description="The days with the condition must outnumber those without by this."
    )


class MinimumFlowParameters(PersistenceParameters):
    max_minimum: float = Field(
        0.4, gt=0, le=1, description="The minimum allowed, as a fraction of the maximum."
    )
    min_reheat_fraction: float = Field(
        0.3, gt=0, le=1, description="The fraction of running time spent reheating at the minimum."
    )


def evaluate_minimum_flow(context: RuleContext, parameters: MinimumFlowParameters) -> RuleResult:
    """Propose a finding for a day with much reheating at the lowest set point, its magnitude (m³/s)."""
    trend = context.day.trend
    setpoint = trend[points.AIR_FLOW_SETPOINT]
    applicable = compute_flowing_mask(context) & context.today & (setpoint > 0)
    if not applicable.any():
        return RuleResult()
    minimum = float(setpoint[applicable].min())
    mask = (
        applicable
        & (setpoint <= minimum * (1 + SETPOINT_TOLERANCE))
        & (trend[points.REHEAT_COMMAND] > CLOSED_THRESHOLD)
    )
    mask &= trend[points.REHEAT_COMMAND] < FULLY_OPEN_THRESHOLD  # at full reheat the zone needs this airflow
    findings: list[Finding] = []
    if mask.sum() >= parameters.min_reheat_fraction * applicable.sum():
        duration = format_duration(context.count_seconds(mask))
        why = f"The box reheated for {duration} at its minimum of {minimum:.3g} m³/s"
        # The saving for the whole minimum flow. `track` scales it to the part that is not needed.
        warming = np.maximum(trend[points.ZONE_TEMP] - trend[points.INLET_AIR_TEMP], 0)
        impact = estimate_reheat_impact(context, mask, minimum * warming)
        findings += context.build_findings(
            HIGH_MINIMUM_FLOW, fill_between(mask), why, magnitude=minimum, impact=impact
        )
    result = context.build_result(findings, [HIGH_MINIMUM_FLOW], applicable)
    return result.replace(statistics={"max_setpoint": float(setpoint[applicable].max())})


def track_minimum_flow(context: TrackingContext, parameters: MinimumFlowParameters) -> RuleResult:
    """Compare the minimum with `design_air_flow`, or else with the highest set point seen so far."""
    result, statistics = context.result, (context.previous_statistics, context.result.statistics)
    max_setpoint = max(get_number(item, "max_setpoint") for item in statistics)
    maximum = context.machine.design_air_flow or max_setpoint
    findings: list[Finding] = []
    for finding in result.findings:
        ratio = (finding.magnitude or 0.0) / maximum
        # A set point that has never moved does not show the box's maximum.
        is_known = context.machine.design_air_flow is not None or ratio < 1 - 2 * SETPOINT_TOLERANCE
        if is_known and ratio >= parameters.max_minimum and finding.impact:
            saved_fraction = max(1 - RECOMMENDED_MINIMUM / ratio, 0)
            savings = {
                name: round(value * saved_fraction, 2) for name, value in finding.impact if value is not None
            }
            why = f"{finding.why}, which is {ratio:.0%} of its maximum."
            findings.append(
                finding.replace(why=why, magnitude=round(ratio, 2), impact=finding.impact.replace(**savings))
            )
    result = _require_persistence(context, result.replace(findings=tuple(findings)), parameters)
    return result.replace(statistics=result.statistics | {"max_setpoint": max_setpoint})


def evaluate_damper_requests(context: RuleContext, _: PersistenceParameters) -> RuleResult:
    command = context.day.trend[points.DAMPER_COMMAND]
    applicable = compute_flowing_mask(context) & context.today & np.isfinite(command)
    if not applicable.any():
        return RuleResult()
    fraction = compute_masked_mean((command >= FULLY_OPEN_THRESHOLD).astype(float), applicable)
    findings: list[Finding] = []
    if fraction >= DAMPER_REQUEST_FRACTION:
        why = f"The damper was fully open for {fraction:.0%} of the day's running, asking for pressure."
        findings += context.build_findings(DRIVES_RESET, fill_between(applicable), why)
    return context.build_result(findings, [DRIVES_RESET], applicable)


def track_damper_requests(context: TrackingContext, parameters: PersistenceParameters) -> RuleResult:
    return _require_persistence(context, context.result, parameters)


def _require_persistence(
    context: TrackingContext, result: RuleResult, parameters: PersistenceParameters
) -> RuleResult:
    """Drop the findings until they have been proposed on enough applicable days, or their fault is open."""
    day_count = get_number(context.previous_statistics, "day_count")
    if result.applicable_seconds:
        day_count = min(day_count + 1, parameters.min_day_count) if result.findings else max(day_count - 1, 0)
    findings = [
        one
        for one in result.findings
        if day_count >= parameters.min_day_count or one.ref in context.open_faults
    ]
    return result.replace(findings=tuple(findings), statistics={"day_count": day_count})


MINIMUM_FLOW_RULE = Rule(
    "minimum_flow",
    (HIGH_MINIMUM_FLOW,),
    evaluate_minimum_flow,
    MinimumFlowParameters(),
    required_points=(points.AIR_FLOW_SETPOINT, points.REHEAT_COMMAND),
    track=track_minimum_flow,
    counts_towards_coverage=False,
)
DAMPER_REQUESTS_RULE = Rule(
    "damper_requests",
    (DRIVES_RESET,),
    evaluate_damper_requests,
    PersistenceParameters(),
    required_points=(points.DAMPER_COMMAND,),
    track=track_damper_requests,
    counts_towards_coverage=False,
)
