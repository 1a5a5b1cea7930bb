"""Turns an estimated offset into findings: a bias or drift with its evidence, or an unexplained change."""

from collections.abc import Sequence
from datetime import datetime
from zoneinfo import ZoneInfo

from portfolio.analysis.evidence import Evidence
from portfolio.analysis.sensors.bias_estimation import BiasEstimate, BiasSegment
from portfolio.analysis.sensors.drift import EstimateHistory, fit_drift
from portfolio.analysis.sensors.fault_types import BIAS, DRIFT, UNEXPLAINED_CHANGE
from portfolio.analysis.sensors.records import Balance, BalanceCheck, NormalEquations
from portfolio.analysis.site_checks import describe_distinguishing_check
from portfolio.analysis.tracking.state import OpenFault
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef, Finding, Impact
from portfolio.core.formatting import format_duration, format_reading
from portfolio.core.points import format_name

# A sensor fault and a process change are about equally likely to be worth a look.
UNEXPLAINED_CHANGE_CONFIDENCE = 0.6
CONTROLLED_SENSOR_CONFIDENCE = 0.8  # its size rests on one step
# How each balance begins its sentence, which ends with "it read 2.0 K high".
BALANCE_PHRASES: dict[Balance, str] = {
    "mixing": "In the balance of outdoor, return and mixed air,",
    "full_outdoor_air": "With the outdoor damper fully open, when mixed air should equal outdoor air,",
    "idle_coil": "With the coils idle, when supply air should equal mixed air plus fan heat,",
    "active_coil": "In the balance across the active coil,",
    "fan_off": "After hours with the fan off, against the unit's other air temperatures,",
    "outdoor_reference": "Against the building's other outdoor temperatures,",
    "downstream": "Against the air that reaches its VAV boxes, allowing for duct gain,",
    "setpoint": "Against its set point, while the loop was not saturated,",
    "statistical": "Against its usual relation to the other points,",
}


def build_bias_findings(
    machine: Equipment,
    evidence: Evidence,
    estimate: BiasEstimate,
    history: EstimateHistory,
    open_fault: OpenFault | None,
    rejected_cause: Finding | None,
) -> list[Finding]:
    """Return a finding for each faulty segment of a corroborated `estimate`."""
    assert evidence.data_interval
    if estimate.point != estimate.hypothesis.point:
        return _build_controlled_sensor_findings(machine, evidence.data_interval, estimate)
    point, scale = estimate.point, estimate.hypothesis.fault_scale
    slope = fit_drift(history.get(estimate.hypothesis.name, [])).slope_per_day
    fault_type = DRIFT if slope or (open_fault and open_fault.finding.fault == DRIFT.fault) else BIAS
    alternative = _select_alternative(estimate, rejected_cause, evidence.normal_equations)
    action = fault_type.action
    if alternative:
        action += " " + describe_distinguishing_check(point, BIAS.fault, alternative)
    is_priced = estimate.is_observed and estimate.hypothesis.is_closed_loop
    findings = []
    for segment, start, end in _list_faulty_intervals(estimate, evidence.data_interval):
        why = _format_explanation(machine, evidence, estimate, segment, end - start)
        if slope:
            why += f" It changes by {format_reading(machine.points[point], abs(slope) * scale, True)} a day."
        finding = fault_type.build_finding(
            start,
            end,
            why,
            component=point,
            magnitude=round(segment.offset * scale, 3),
            uncertainty=round(segment.std * scale, 3),
            confidence=estimate.confidence,
            alternative=alternative,
            action=action,
            evidence=tuple(_describe_check(machine, check, scale) for check in estimate.corroboration),
            presumed=not estimate.is_observed,
            impact=_scale_impact(evidence, segment.offset, start, end) if is_priced else None,
        )
        findings.append(finding)
    return findings


def build_unexplained_change(
    machine: Equipment, interval: tuple[int, int], estimates: Sequence[BiasEstimate]
) -> Finding:
    """Build one finding for the first of the uncorroborated `estimates`. The others are its evidence."""
    sentences = [
        f"The {format_name(one.point)} has been "
        f"{_format_offset(machine, one.point, _get_final_offset(one))}, "
        f"against its usual relation to the other points, on {one.observed_day_count} days."
        for one in estimates
    ]
    return UNEXPLAINED_CHANGE.build_finding(
        *interval,
        f"{sentences[0]} Nothing shows whether the sensor or the process changed.",
        component=estimates[0].point,
        magnitude=round(_get_final_offset(estimates[0]), 3),
        confidence=UNEXPLAINED_CHANGE_CONFIDENCE,
        evidence=tuple(sentences[1:]),
    )


def _get_final_offset(estimate: BiasEstimate) -> float:
    return estimate.segments[-1].offset * estimate.hypothesis.fault_scale


def _list_faulty_intervals(
    estimate: BiasEstimate, interval: tuple[int, int]
) -> list[tuple[BiasSegment, int, int]]:
    bounds = [interval[0], *(segment.start or 0 for segment in estimate.segments[1:]), interval[1]]
    intervals = zip(estimate.segments, bounds, bounds[1:], strict=False)
    return [(segment, start, end) for segment, start, end in intervals if segment.is_faulty and start < end]


def _build_controlled_sensor_findings(
    machine: Equipment, interval: tuple[int, int], estimate: BiasEstimate
) -> list[Finding]:
    """Build the findings of a temperature sensor whose offset shows in another sensor."""
    step, neighbour = estimate.corroboration[0], str(estimate.hypothesis.point)
    size = _format_offset(machine, step.point, step.offset)
    return [
        BIAS.build_finding(
            start,
            end,
            f"The {format_name(step.point)} sensor stepped {size}, "
            "and a control loop then returned its reading to the usual value.",
            component=step.point,
            magnitude=step.offset,
            uncertainty=step.std,
            confidence=min(estimate.confidence, CONTROLLED_SENSOR_CONFIDENCE),
            evidence=(
                _describe_check(machine, step, 1),
                f"Since then the {format_name(neighbour)} has been "
                f"{_format_offset(machine, neighbour, segment.offset * estimate.hypothesis.fault_scale)}.",
            ),
            presumed=not estimate.is_observed,
        )
        for segment, start, end in _list_faulty_intervals(estimate, interval)
    ]


def _select_alternative(
    estimate: BiasEstimate, rejected_cause: Finding | None, equations: NormalEquations
) -> FaultRef | None:
    for change in equations.change_points:
        if (
            change.saturated_valve
            and equations.hypotheses[change.hypothesis_index].name == estimate.hypothesis.name
        ):
            return FaultRef(change.saturated_valve, "stuck")
    if rejected_cause and not estimate.has_isolated_step:
        return rejected_cause.ref
    return FaultRef(estimate.alternative_point, BIAS.fault) if estimate.alternative_point else None


def _format_offset(machine: Equipment, point: str, offset: float) -> str:
    size = format_reading(machine.points[point], abs(offset), difference=True)
    return f"{size} {'high' if offset > 0 else 'low'}"


def _describe_check(machine: Equipment, check: BalanceCheck, scale: float) -> str:
    time = datetime.fromtimestamp(check.time, ZoneInfo(machine.timezone))
    if check.balance == "step":
        size = format_reading(machine.points[check.point], abs(check.offset) * scale, difference=True)
        return (
            f"The reading {'rose' if check.offset > 0 else 'fell'} by {size} between two samples on "
            f"{time:%Y-%m-%d at %H:%M}, while no command or other sensor changed."
        )
    offset = _format_offset(machine, check.point, check.offset * scale)
    return f"{BALANCE_PHRASES[check.balance]} it read {offset} on {time:%Y-%m-%d}."


def _format_explanation(
    machine: Equipment, evidence: Evidence, estimate: BiasEstimate, segment: BiasSegment, seconds: int
) -> str:
    subject = f"The {format_name(estimate.point)} sensor"
    offset = _format_offset(machine, estimate.point, segment.offset * estimate.hypothesis.fault_scale)
    if segment.start is not None and estimate.has_isolated_step:
        return (
            f"{subject} stepped between two samples, and then read {offset} for {format_duration(seconds)}."
        )
    if segment.start is None and not estimate.is_observed:
        return f"{subject} read {offset} when it was last assessed, and no later data show a repair."
    duration = format_duration(min(seconds, evidence.assessed_hours * 3600) or seconds)
    reference = "the upstream air and valves" if estimate.hypothesis.is_closed_loop else "the other points"
    return f"{subject} read {offset} for {duration}, against the value that {reference} imply."


def _scale_impact(evidence: Evidence, offset: float, start: int, end: int) -> Impact | None:
    """Scale the day's waste at the priced offset of the same sign to `offset` and to this part of the day."""
    priced_offset = next((priced for priced in evidence.supply_bias if priced * offset > 0), None)
    if priced_offset is None or not evidence.steady_state_interval:
        return None
    first, last = evidence.steady_state_interval
    fraction = max(min(end, last) - max(start, first), 0) / (last - first)
    return Impact(
        **{
            name: round(value * fraction * (1 if name == "hours_off_setpoint" else offset / priced_offset), 2)
            for name, value in evidence.supply_bias[priced_offset]
            if value is not None
        }
    )
