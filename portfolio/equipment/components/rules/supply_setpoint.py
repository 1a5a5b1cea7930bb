"""Supply air that stays off its set point: the symptom that is reported when no cause is established."""

import numpy as np
from pydantic import Field

from portfolio.analysis.air_side import CLOSED_THRESHOLD, ECONOMIZING_THRESHOLD
from portfolio.analysis.interfaces import WILDCARD, FaultType, Rule, RuleParameters, RuleResult
from portfolio.analysis.rules.context import RuleContext
from portfolio.core import points
from portfolio.core.equipment import Coil
from portfolio.core.findings import FaultRef, Finding
from portfolio.core.formatting import format_duration
from portfolio.core.intervals import compute_masked_mean
from portfolio.core.timeseries import BoolArray
from portfolio.equipment.components.air_path import DIRECTION_BY_COIL, AirPath
from portfolio.equipment.components.energy_impact import estimate_mechanical_impact
from portfolio.equipment.components.staging import is_staged

MEASURED_CONFIDENCE = 0.95  # a measured symptom is wrong only if its points are mapped wrongly
_SETPOINTS = (
    points.SUPPLY_AIR_TEMP_SETPOINT,
    points.SUPPLY_AIR_TEMP_HEATING_SETPOINT,
    points.SUPPLY_AIR_TEMP_COOLING_SETPOINT,
)
SETPOINT_NOT_MET = FaultType(
    points.SUPPLY_AIR_TEMP,
    "setpoint_not_met",
    "performance",
    title="Supply air off its set point",
    description="Supply air stays above or below its set point, and no cause is established.",
    action="Check that the heating or cooling is available and enabled, and look for an override.",
    plot_points=(
        points.SUPPLY_AIR_TEMP,
        *_SETPOINTS,
        points.COOLING_VALVE_COMMAND,
        points.HEATING_VALVE_COMMAND,
    ),
    suppresses=(
        FaultRef("compressor", "no_cooling"),
        FaultRef("heater", "no_heating"),
        FaultRef(WILDCARD, "unexplained_change"),
    ),
)


class SetpointParameters(RuleParameters):
    tolerance: float = Field(
        2.0, gt=0, description="The error, in K, from which supply air is off set point."
    )
    min_degree_hours: float = Field(
        12.0, gt=0, description="The error, summed over a day in K·h, from which it is reported."
    )


def detect_setpoint_not_met(context: RuleContext, parameters: SetpointParameters) -> RuleResult:
    air, findings = AirPath(context), []
    applicable = air.is_steady & np.isfinite(air.setpoint_error) & _is_setpoint_in_force(air)
    for coil, direction in DIRECTION_BY_COIL.items():
        shortfall = -direction * air.setpoint_error
        mask = air.select_lasting(applicable & (shortfall > parameters.tolerance))
        degree_hours = shortfall[mask].sum() * air.trend.step / 3600
        if degree_hours * context.machine.sensitivity >= parameters.min_degree_hours:
            findings.append(_build_finding(air, coil, mask))
    return context.build_result(findings, [SETPOINT_NOT_MET], applicable)


def _is_setpoint_in_force(air: AirPath) -> BoolArray:
    """Exclude the modes in which a healthy unit leaves its supply air set point."""
    machine, trend, error = air.context.machine, air.trend, air.setpoint_error
    is_heating, is_cooling = (air.get_command(coil) > CLOSED_THRESHOLD for coil in ("heating", "cooling"))
    is_warming_up = is_heating & (error > 0) & ("changeover_coil" not in machine.features)
    # One stage can give more than is needed, and dehumidification overcools on purpose.
    may_overcool = "dehumidification" in machine.features or is_staged(
        machine, air.context.day.trend, "cooling"
    )
    is_overcooling = is_cooling & (error < 0) & may_overcool
    is_ventilating = (
        (trend[points.OUTDOOR_DAMPER_COMMAND] >= ECONOMIZING_THRESHOLD) & ~is_heating & ~is_cooling
    )
    is_purging = is_ventilating & (air.is_night | ("night_purge" in machine.features))
    return ~(is_warming_up | is_overcooling | is_purging | (trend[points.OCCUPIED] == 0))


def _build_finding(air: AirPath, coil: Coil, mask: BoolArray) -> Finding:
    """Describe the samples in `mask`, in which more was needed from `coil`."""
    machine, error = air.context.machine, compute_masked_mean(air.setpoint_error, mask)
    duration = format_duration(mask.sum() * air.trend.step)
    why = (
        f"Supply air was {compute_masked_mean(air.supply_temp, mask):.1f} °C, {abs(error):.1f} K "
        f"{'above' if error > 0 else 'below'} its set point, for {duration}"
    )
    command = compute_masked_mean(air.get_command(coil), mask)
    if coil in machine.coils and np.isfinite(command):
        why += f", with the {coil} command at {command:.0%}"
    if command <= CLOSED_THRESHOLD:
        action = (
            f"Nothing called for {coil}. Check whether it is locked out, overridden or not fitted, and "
            "whether the unit takes in too much outdoor air."
        )
    else:
        action = (
            f"Check that the {coil} source is running and at temperature, that the coil responds to its "
            "command, and that the command is not overridden."
        )
    finding = SETPOINT_NOT_MET.build_finding(
        *air.get_interval(mask),
        f"{why}.",
        action=action,
        magnitude=round(error, 2),
        confidence=MEASURED_CONFIDENCE,
    )
    return finding.replace(
        impact=estimate_mechanical_impact(machine, air.trend, mask & air.context.today, finding)
    )


SUPPLY_SETPOINT_RULE = Rule(
    "supply_air_setpoint",
    (SETPOINT_NOT_MET,),
    detect_setpoint_not_met,
    SetpointParameters(),
    required_points=(points.SUPPLY_AIR_TEMP, _SETPOINTS),
)
