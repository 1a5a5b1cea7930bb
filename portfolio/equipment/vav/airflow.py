"""Airflow against its set point, and the causes that one box's points can prove."""

from collections.abc import Iterator

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import CLOSED_THRESHOLD
from portfolio.analysis.interfaces import Duration, Rule, RuleParameters, RuleResult, get_number
from portfolio.analysis.rules.context import RuleContext, TrackingContext
from portfolio.analysis.rules.setpoint import find_sustained_deviation, select_sustained
from portfolio.core.findings import Finding, Impact
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.points import OCCUPIED
from portfolio.core.timeseries import BoolArray
from portfolio.equipment.vav import points
from portfolio.equipment.vav.faults import AIR_FLOW_NO_SIGNAL, AIR_FLOW_NOT_MET, DAMPER_STUCK
from portfolio.equipment.vav.run_state import MIN_FLOW, NO_FLOW_RATIO, fill_between

# A damper is stuck if its command moves by this much of its stroke and airflow by less than this fraction.
MIN_COMMAND_RANGE, MAX_FLOW_RESPONSE = 0.6, 0.15
MIN_DISCHARGE_DEFICIT_K = 4.0  # discharge air this far below the zone cannot be still air
# A box that had flow throughout this many days in a row is not on a schedule.
CONTINUOUS_DAY_COUNT = 7
# An error above this fraction of the tolerance continues an open fault, but cannot open one.
CONTINUATION_TOLERANCE_RATIO, CONTINUATION_CONFIDENCE = 0.5, 0.3
ZERO_FLOW = -1.0  # the magnitude of a finding with no airflow
FAULT_TYPES = (AIR_FLOW_NOT_MET, DAMPER_STUCK, AIR_FLOW_NO_SIGNAL)


class AirflowParameters(RuleParameters):
    tolerance: float = Field(
        0.3, gt=0, lt=1, description="The error allowed, as a fraction of the set point."
    )
    min_duration: Duration = Field(3 * 3600, description="How long the error must last without a break.")


def evaluate_airflow(context: RuleContext, parameters: AirflowParameters) -> RuleResult:
    """Report sustained errors. A finding's magnitude is the mean error as a fraction of the set point."""
    trend = context.day.trend
    setpoint = np.where(trend[points.AIR_FLOW_SETPOINT] > MIN_FLOW, trend[points.AIR_FLOW_SETPOINT], np.nan)
    # Screening rejects a constant zero as frozen, but here it is a measurement.
    has_no_flow = context.raw_day.trend[points.AIR_FLOW] < NO_FLOW_RATIO * setpoint
    error = trend[points.AIR_FLOW] / setpoint - 1
    applicable = context.steady_state & np.isfinite(error) & ~has_no_flow
    min_seconds = parameters.min_duration / context.machine.sensitivity
    deviating = find_sustained_deviation(error, applicable, trend.step, parameters.tolerance, min_seconds)
    no_flow = select_sustained(has_no_flow, trend.step, min_seconds)
    findings = [
        *_describe_deviation(context, deviating & context.today, applicable),
        *_describe_no_flow(context, no_flow & context.today),
    ]
    if not findings:
        tolerance = parameters.tolerance * CONTINUATION_TOLERANCE_RATIO
        marginal = find_sustained_deviation(error, applicable, trend.step, tolerance, min_seconds)
        marginal_findings = _describe_deviation(context, marginal & context.today, applicable)
        findings = [finding.replace(confidence=CONTINUATION_CONFIDENCE) for finding in marginal_findings]
    result = context.build_result(findings, FAULT_TYPES, applicable)
    statistics = {
        "no_flow_seconds": context.count_seconds(no_flow),
        "occupied_no_flow_seconds": context.count_seconds(no_flow & (trend[OCCUPIED] == 1)),
    }
    skip_reason = "" if result.applicable_seconds else "airflow or its set point is missing or zero"
    return result.replace(statistics=statistics, skip_reason=skip_reason)


def track_airflow(context: TrackingContext, parameters: AirflowParameters) -> RuleResult:
    """Keep zero flow only where a schedule cannot explain it, and keep a proven cause's name."""
    result, previous = context.result, context.previous_statistics
    day_count = get_number(previous, "continuous_day_count")
    has_no_flow = bool(result.statistics.get("no_flow_seconds"))
    occupied_seconds = get_number(result.statistics, "occupied_no_flow_seconds")
    is_unscheduled = day_count >= CONTINUOUS_DAY_COUNT or occupied_seconds >= parameters.min_duration
    findings = [
        finding
        for finding in result.findings
        if is_unscheduled or finding.magnitude != ZERO_FLOW or finding.ref == AIR_FLOW_NO_SIGNAL.ref
    ]
    is_open = any(fault_type.ref in context.open_faults for fault_type in (AIR_FLOW_NOT_MET, DAMPER_STUCK))
    findings = [finding.replace(confidence=1.0) for finding in findings if finding.is_probable or is_open]
    if DAMPER_STUCK.ref in context.open_faults:
        findings = [_attribute_to_damper(finding) for finding in findings]
    # An outage does not reset the count, or its second day would pass for a schedule.
    if has_no_flow and day_count < CONTINUOUS_DAY_COUNT:
        day_count = 0.0
    elif not has_no_flow and result.applicable_seconds:
        day_count = min(day_count + 1, 2 * CONTINUOUS_DAY_COUNT)
    elif has_no_flow and result.applicable_seconds:  # off for part of each day: perhaps a new schedule
        day_count -= 1
    return result.replace(findings=tuple(findings), statistics={"continuous_day_count": float(day_count)})


def _attribute_to_damper(finding: Finding) -> Finding:
    if finding.ref != AIR_FLOW_NOT_MET.ref:
        return finding
    fields = {"kind": DAMPER_STUCK.kind, "action": DAMPER_STUCK.action, "magnitude": None}
    return finding.replace(component=DAMPER_STUCK.component, fault=DAMPER_STUCK.fault, **fields)


def _describe_deviation(context: RuleContext, mask: BoolArray, applicable: BoolArray) -> Iterator[Finding]:
    if not mask.any():
        return
    trend, seconds = context.day.trend, context.count_seconds(mask)
    flow, setpoint = (
        compute_masked_mean(trend[name], mask) for name in (points.AIR_FLOW, points.AIR_FLOW_SETPOINT)
    )
    command = compute_masked_mean(trend[points.DAMPER_COMMAND], mask)
    why = f"Airflow was {flow:.3g} m³/s against a set point of {setpoint:.3g} m³/s"
    why += f" for {format_duration(seconds)}"
    why += "." if np.isnan(command) else f", with the damper commanded {command:.0%} open."
    impact = Impact(hours_off_setpoint=seconds / 3600)
    if proof := _prove_stuck_damper(
        context, applicable, is_closed=flow > setpoint and command <= CLOSED_THRESHOLD
    ):
        yield from context.build_findings(
            DAMPER_STUCK, fill_between(mask), why, impact=impact, evidence=(proof,)
        )
    else:
        magnitude = round(flow / setpoint - 1, 2)
        yield from context.build_findings(
            AIR_FLOW_NOT_MET, fill_between(mask), why, impact=impact, magnitude=magnitude
        )


def _prove_stuck_damper(context: RuleContext, applicable: BoolArray, is_closed: bool) -> str:
    """Describe the measurement that shows the damper not to move, or return "" if there is none."""
    trend = context.day.trend
    mask = applicable & np.isfinite(trend[points.DAMPER_COMMAND])
    if not mask.any() or np.ptp(trend[points.AIR_FLOW][mask]) == 0:  # a constant reading may be frozen
        return ""
    if is_closed:
        return "Air flowed above the set point with the damper commanded closed."
    command, flow = trend[points.DAMPER_COMMAND][mask], trend[points.AIR_FLOW][mask]
    low, high = np.quantile(command, [0.05, 0.95])
    if high - low < MIN_COMMAND_RANGE:
        return ""
    response = flow[command >= high].mean() / flow[command <= low].mean() - 1
    if abs(response) >= MAX_FLOW_RESPONSE:  # a fall is the onset of a restriction, which opens the damper
        return ""
    return f"The damper command ranged from {low:.0%} to {high:.0%}, and airflow changed by {response:+.0%}."


def _describe_no_flow(context: RuleContext, mask: BoolArray) -> Iterator[Finding]:
    if not mask.any():
        return
    trend, seconds = context.day.trend, context.count_seconds(mask)
    setpoint = compute_masked_mean(trend[points.AIR_FLOW_SETPOINT], mask)
    why = f"Airflow read zero for {format_duration(seconds)}, against a set point of {setpoint:.3g} m³/s."
    deficit = compute_masked_mean(trend[points.ZONE_TEMP] - trend[points.DISCHARGE_AIR_TEMP], mask)
    if deficit >= MIN_DISCHARGE_DEFICIT_K:
        evidence = (f"Discharge air was {deficit:.1f} K colder than the zone, so supply air was flowing.",)
        yield from context.build_findings(AIR_FLOW_NO_SIGNAL, fill_between(mask), why, evidence=evidence)
    else:
        impact = Impact(hours_off_setpoint=seconds / 3600)
        yield from context.build_findings(
            AIR_FLOW_NOT_MET, fill_between(mask), why, impact=impact, magnitude=ZERO_FLOW
        )


AIRFLOW_RULE = Rule(
    "airflow",
    FAULT_TYPES,
    evaluate_airflow,
    AirflowParameters(),
    required_points=(points.AIR_FLOW, points.AIR_FLOW_SETPOINT),
    track=track_airflow,
    requires_running=False,
)
