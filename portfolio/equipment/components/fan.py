"""The run state of a machine with a supply fan, checked against the air in its duct."""

import numpy as np

from portfolio.analysis.air_side import CLOSED_THRESHOLD
from portfolio.analysis.interfaces import FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext
from portfolio.analysis.running import (
    MAX_STATUS_LAG_SECONDS,
    combine_run_signals,
    has_run_signal,
    list_running_points,
)
from portfolio.core.equipment import Equipment
from portfolio.core.points import (
    DUCT_STATIC_PRESSURE,
    OCCUPIED,
    OUTDOOR_DAMPER_COMMAND,
    SUPPLY_AIR_FLOW,
    SUPPLY_FAN_SPEED,
    SUPPLY_FAN_STATUS,
    format_name,
)
from portfolio.core.timeseries import BoolArray, FloatArray, Trend, find_true_runs
from portfolio.equipment.components.points import FAN_POINTS, VALVE_POINTS

MAX_FAN_OFF_PRESSURE_PA, MIN_FAN_ON_PRESSURE_PA = 12.0, 50.0
MAX_FAN_OFF_FLOW_FRACTION, MIN_FAN_ON_FLOW_FRACTION = 0.03, 0.2  # of the design airflow
DEFAULT_DESIGN_AIR_FLOW = 2.5  # m³/s

CONTRADICTED_SIGNALS = {
    signal: FaultType(
        signal,
        "contradicted",
        "data",
        title="{component} contradicted by other signals",
        description="Duct pressure or airflow disagrees with the fan's signal for 30 minutes or more.",
        action=f"Check the {format_name(signal)} and its log, then the fan's belt and the duct's sensor.",
        plot_points=(DUCT_STATIC_PRESSURE, SUPPLY_AIR_FLOW, *FAN_POINTS),
    )
    for signal in FAN_POINTS
}


def compute_fan_run_state(machine: Equipment, trend: Trend) -> FloatArray:
    """Return the fan's reported state (1, 0 or NaN), inverted where pressure or airflow contradicts it."""
    if not has_run_signal(machine):
        return _infer_run_state(machine, trend)
    reported = _compute_reported_state(machine, trend)
    return np.where(_compute_contradiction_mask(machine, trend, reported), 1 - reported, reported)


def detect_signal_contradiction(context: RuleContext, _: RuleParameters) -> RuleResult:
    machine, trend = context.machine, context.raw_day.without_lookback
    findings = []
    mask = _compute_contradiction_mask(machine, trend, _compute_reported_state(machine, trend))
    if runs := find_true_runs(mask):
        signal = SUPPLY_FAN_STATUS if np.isfinite(trend[SUPPLY_FAN_STATUS]).any() else SUPPLY_FAN_SPEED
        sensor = DUCT_STATIC_PRESSURE if DUCT_STATIC_PRESSURE in trend.points else SUPPLY_AIR_FLOW
        hours = mask.sum() * trend.step / 3600
        why = f"The {format_name(sensor)} contradicted the {format_name(signal)} for {hours:.1f} h, "
        why += "and was used in its place."
        start, end = trend.get_time(runs[0][0]), trend.get_time(runs[-1][1])
        findings.append(CONTRADICTED_SIGNALS[signal].build_finding(start, end, why))
    return context.build_result(findings, CONTRADICTED_SIGNALS.values(), context.running == 1)


FAN_SIGNAL_RULE = Rule(
    "fan_signal",
    tuple(CONTRADICTED_SIGNALS.values()),
    detect_signal_contradiction,
    RuleParameters(),
    required_points=((DUCT_STATIC_PRESSURE, SUPPLY_AIR_FLOW),),
    requires_running=False,
    counts_towards_coverage=False,
)


def _compute_reported_state(machine: Equipment, trend: Trend) -> FloatArray:
    return combine_run_signals(trend, [SUPPLY_FAN_STATUS, SUPPLY_FAN_SPEED, *list_running_points(machine)])


def _infer_run_state(machine: Equipment, trend: Trend) -> FloatArray:
    """Without a fan point, use the first that is known of airflow, occupancy, the damper and the coils."""
    has_airflow, has_no_airflow = _detect_airflow(machine, trend)
    damper = trend[OUTDOOR_DAMPER_COMMAND]
    # Closed coils do not show that the fan is off, and open ones may be protecting against frost.
    coil_command = np.fmax(*(trend[name] for name in VALVE_POINTS))
    return np.select(
        [has_airflow != has_no_airflow, np.isfinite(trend[OCCUPIED]), np.isfinite(damper)],
        [has_airflow, trend[OCCUPIED] > 0, damper > CLOSED_THRESHOLD],
        np.where(coil_command > CLOSED_THRESHOLD, 1.0, np.nan),
    )


def _detect_airflow(machine: Equipment, trend: Trend) -> tuple[BoolArray, BoolArray]:
    """Return where duct pressure or airflow shows moving air, and where it shows still air."""
    pressure = trend[DUCT_STATIC_PRESSURE]
    flow_fraction = trend[SUPPLY_AIR_FLOW] / (machine.design_air_flow or DEFAULT_DESIGN_AIR_FLOW)
    has_airflow = _exclude_frozen_readings(pressure, pressure > MIN_FAN_ON_PRESSURE_PA)
    has_airflow |= _exclude_frozen_readings(flow_fraction, flow_fraction > MIN_FAN_ON_FLOW_FRACTION)
    return has_airflow, (pressure < MAX_FAN_OFF_PRESSURE_PA) | (flow_fraction < MAX_FAN_OFF_FLOW_FRACTION)


def _compute_contradiction_mask(machine: Equipment, trend: Trend, reported: FloatArray) -> BoolArray:
    mask = np.zeros(len(trend), bool)
    if not {DUCT_STATIC_PRESSURE, SUPPLY_AIR_FLOW} & set(trend.points):
        return mask
    has_airflow, has_no_airflow = _detect_airflow(machine, trend)
    disagrees = (has_airflow != has_no_airflow) & np.where(has_airflow, reported == 0, reported == 1)
    for start, end in find_true_runs(disagrees):
        mask[start:end] = end - start >= max(2, MAX_STATUS_LAG_SECONDS / trend.step)
    return mask


def _exclude_frozen_readings(values: FloatArray, is_high: BoolArray) -> BoolArray:
    """Clear `is_high` if those readings are all equal: a frozen sensor is no evidence of airflow."""
    return is_high & (is_high.any() and (values[is_high] != values[is_high.argmax()]).any())
