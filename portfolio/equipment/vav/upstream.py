"""What the boxes of one air handler, or of one building, show together."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from statistics import median

from portfolio.analysis.interfaces import SystemRule, get_number
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.points import DUCT_STATIC_PRESSURE_SETPOINT
from portfolio.equipment.vav import faults
from portfolio.equipment.vav.airflow import AIRFLOW_RULE
from portfolio.equipment.vav.points import DISCHARGE_AIR_TEMP
from portfolio.equipment.vav.reheat import REHEAT_RULE
lazy from portfolio.analysis.tracking.fault_lifecycle import FaultTracker

MIN_SHARED_BOX_COUNT = 3
MIN_SHORTAGE_FRACTION = 1 / 3  # of the boxes; those far from the fan run short first
MAX_RESET_DRIVER_FRACTION = 0.2  # of the boxes; if more ask for pressure, it is needed
MIN_HEATING_SECONDS = 3600  # of working reheat, which shows that there is hot water
MAX_DUCT_GAIN_K = 2.0  # by which a long duct can warm one box's air more than the others'
MIN_OVERLAP_SECONDS = 2 * 3600


def apply_upstream_causes(trackers: Mapping[str, FaultTracker]) -> None:
    """Boxes without `fed_by` form one group, since a building often has one air handler."""
    groups: dict[str | None, list[FaultTracker]] = defaultdict(list)
    for tracker in trackers.values():
        if UPSTREAM_RULE in tracker.machine.type.system_rules and tracker.evidence.data_interval:
            groups[tracker.machine.fed_by].append(tracker)
    for name, boxes in groups.items():
        air_handler = trackers.get(name or "")
        _report_unexplained_no_flow(boxes, air_handler)
        _attribute_air_shortage(boxes, air_handler)
        _confirm_reset_drivers(boxes, air_handler)
        if name:
            _detect_leaks_by_comparison(boxes)
    _attribute_hot_water_outage([box for boxes in groups.values() for box in boxes])


def _get_findings(box: FaultTracker, ref: FaultRef) -> list[Finding]:
    return [finding for finding in box.findings if finding.ref == ref]


def _report_unexplained_no_flow(boxes: Sequence[FaultTracker], air_handler: FaultTracker | None) -> None:
    """Restore a box's findings of zero flow where its air handler ran without a break."""
    evidence = air_handler.evidence if air_handler else None
    if not (evidence and evidence.steady_state_interval):
        return
    start, end = evidence.steady_state_interval
    if evidence.running_hours * 3600 < end - start:
        return
    for box in boxes:
        result = (
            box.evidence.rule_results.get(AIRFLOW_RULE.name)
            if AIRFLOW_RULE.name in box.rule_results
            else None
        )
        for finding in result.findings if result and not box.rule_results[AIRFLOW_RULE.name].findings else ():
            # A finding spans the first to the last sample of zero flow, which may enclose a normal day.
            is_unbroken = (
                finding.impact
                and (finding.impact.hours_off_setpoint or 0) * 3600 >= finding.end - finding.start
            )
            if (
                finding.is_probable
                and is_unbroken
                and min(finding.end, end) - max(finding.start, start) >= MIN_OVERLAP_SECONDS
            ):
                box.findings.append(finding)


def _attribute_air_shortage(boxes: Sequence[FaultTracker], air_handler: FaultTracker | None) -> None:
    shortfalls = [
        (box, finding)
        for box in boxes
        for finding in _get_findings(box, faults.AIR_FLOW_NOT_MET.ref)
        if (finding.magnitude or 0) < 0
    ]
    measured_count = sum(AIRFLOW_RULE.name in box.rule_results for box in boxes)
    if len(shortfalls) < MIN_SHARED_BOX_COUNT:
        return
    concurrent = max(
        (
            [item for item in shortfalls if item[1].start <= time < item[1].end]
            for time in {one.start for _, one in shortfalls}
        ),
        key=len,
    )
    is_open = any(one.ref in box.open_findings for box in boxes for one in UPSTREAM_RULE.fault_types)
    if len(concurrent) < max(MIN_SHARED_BOX_COUNT, 0 if is_open else MIN_SHORTAGE_FRACTION * measured_count):
        return
    why = f"{len(concurrent)} of {measured_count} boxes were short of air at the same time."
    fault_type = faults.SUPPLY_AIR_SHORTAGE
    if air_handler and air_handler.evidence.data_interval:
        if pressure_findings := _get_findings(air_handler, faults.LOW_DUCT_PRESSURE.ref):
            fault_type, why = faults.LOW_DUCT_PRESSURE, f"{pressure_findings[0].why} {why}"
        else:
            start, end = min(one.start for _, one in concurrent), max(one.end for _, one in concurrent)
            air_handler.findings.append(fault_type.build_finding(start, end, why))
    for box, finding in concurrent:
        box.findings.append(fault_type.build_finding(finding.start, finding.end, why, impact=finding.impact))


def _confirm_reset_drivers(boxes: Sequence[FaultTracker], air_handler: FaultTracker | None) -> None:
    """An open damper wastes fan energy only if it is one of few, and the air handler has a set point."""
    drivers = [box for box in boxes if _get_findings(box, faults.DRIVES_RESET.ref)]
    has_setpoint = air_handler is not None and DUCT_STATIC_PRESSURE_SETPOINT in air_handler.machine.points
    if not has_setpoint or len(drivers) > MAX_RESET_DRIVER_FRACTION * len(boxes):
        for box in drivers:
            box.findings = [finding for finding in box.findings if finding.ref != faults.DRIVES_RESET.ref]


def _detect_leaks_by_comparison(boxes: Sequence[FaultTracker]) -> None:
    """For boxes without an inlet sensor: with reheat off, all discharge the air handler's supply air."""
    results = {box: result for box in boxes if (result := box.rule_results.get(REHEAT_RULE.name))}
    temperatures = {
        box: get_number(result.statistics, "unheated_discharge_temp")
        for box, result in results.items()
        if "unheated_discharge_temp" in result.statistics
    }
    if len(temperatures) < MIN_SHARED_BOX_COUNT:
        return
    supply_temp, leak = median(temperatures.values()), faults.REHEAT_LEAKING
    for box, temperature in temperatures.items():
        result = results[box]
        start, end = (int(get_number(result.statistics, name)) for name in ("unheated_start", "unheated_end"))
        applicable_seconds = result.applicable_seconds | {leak.ref: end - start}
        box.rule_results[REHEAT_RULE.name] = result.replace(applicable_seconds=applicable_seconds)
        rise = temperature - supply_temp
        if rise > REHEAT_RULE.get_parameters(box.machine).max_closed_rise + MAX_DUCT_GAIN_K:
            why = (
                f"With reheat off, discharge air averaged {temperature:.1f} °C, which is {rise:.1f} K warmer "
                f"than the median of {len(temperatures)} boxes on the same air handler."
            )
            box.findings.append(
                leak.build_finding(start, end, why, alternative=FaultRef(DISCHARGE_AIR_TEMP, "bias"))
            )


def _attribute_hot_water_outage(boxes: Sequence[FaultTracker]) -> None:
    cold_boxes = [box for box in boxes if _get_findings(box, faults.REHEAT_STUCK.ref)]
    results = (box.rule_results.get(REHEAT_RULE.name) for box in boxes if box not in cold_boxes)
    has_hot_water = any(
        result and get_number(result.statistics, "heating_seconds") >= MIN_HEATING_SECONDS
        for result in results
    )
    is_open = any(faults.NO_HOT_WATER.ref in box.open_findings for box in boxes)
    if has_hot_water or len(cold_boxes) < (1 if is_open else MIN_SHARED_BOX_COUNT):
        return
    outage = faults.NO_HOT_WATER
    for box in cold_boxes:
        if faults.REHEAT_STUCK.ref not in box.open_findings or len(cold_boxes) == len(boxes):
            box.findings = [
                outage.build_finding(one.start, one.end, one.why, alternative=one.ref)
                if one.ref == faults.REHEAT_STUCK.ref
                else one
                for one in box.findings
            ]


UPSTREAM_RULE = SystemRule(
    "vav_upstream", (faults.SUPPLY_AIR_SHORTAGE, faults.LOW_DUCT_PRESSURE), apply_upstream_causes
)
