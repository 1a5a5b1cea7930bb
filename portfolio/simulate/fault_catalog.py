"""The faults that each unit can have, with their default magnitudes (None if a fault has no magnitude).

The equipment registry declares the faults themselves, and gives their kinds.
"""

from portfolio.core import points as p
from portfolio.core.errors import InputError
from portfolio.core.findings import FaultRef, Kind
from portfolio.equipment.registry import find_fault_type
from portfolio.equipment.vav import points as box
from portfolio.simulate.equipment import AHU_SENSORS, CIRCUIT_SENSORS, VAV_SENSORS
from portfolio.simulate.specs import Fault, Unit

type Magnitudes = dict[str, float | None]

SENSOR_FAULTS: Magnitudes = {
    "bias": 2.0,
    "drift": 3.0,
    "noise": 1.0,
    "out_of_range": 150.0,
    "stuck": None,
    "dropout": None,
}
_ACTUATOR_FAULTS: Magnitudes = {"stuck": 0.5, "leaking": 0.3, "hunting": 0.3}
_SCHEDULE_FAULTS: Magnitudes = {
    "late_setback": 2.0,
    "early_setback": 2.0,
    "early_start": 4.0,
    "unoccupied_running": None,
    "continuous_running": None,
}
_ECONOMIZER_FAULTS: Magnitudes = {
    "not_economizing": None,
    "economizing_when_unfavorable": None,
    "heating_while_economizing": 0.8,
}
_OUTDOOR_AIR_FAULTS: Magnitudes = {"excess_outdoor_air": 0.65, "insufficient_outdoor_air": 0.05}
PLANT_BY_COIL = {"cooling": "chilled_water", "heating": "hot_water"}


def list_injectable_faults(unit: Unit) -> dict[str, Magnitudes]:
    """Return the default magnitudes of the faults that `unit` can have, by component and fault."""
    if unit.kind == "refrigeration":
        return dict.fromkeys(CIRCUIT_SENSORS, SENSOR_FAULTS)
    if unit.kind == "vav":
        return _list_box_faults(unit)
    feedback_faults: Magnitudes = {"command_mismatch": 0.0} if unit.feedback else {}
    actuator_faults = _ACTUATOR_FAULTS | ({"command_mismatch": 0.5} if unit.feedback else {})
    faults = {name: dict(SENSOR_FAULTS) for name in AHU_SENSORS}
    faults["schedule"] = _SCHEDULE_FAULTS
    faults["supply_fan"] = {"short_cycling": 30.0} | feedback_faults
    if not unit.outdoor_air_only:
        faults["outdoor_damper"] = actuator_faults | _OUTDOOR_AIR_FAULTS
    if unit.economizer and not unit.outdoor_air_only:
        faults["economizer"] = _ECONOMIZER_FAULTS
    if not unit.stage_count:
        for coil in unit.coils:
            faults[f"{coil}_valve"] = dict(actuator_faults)
            faults[PLANT_BY_COIL[coil]] = {"unavailable": None}
        if "changeover_coil" in unit.features:
            del faults["heating_valve"]
        elif len(unit.coils) == 2:
            faults["heating_valve"]["simultaneous_heating_cooling"] = 0.4
    else:
        if "cooling" in unit.coils:
            faults["compressor"] = {"short_cycling": 10.0, "no_cooling": None} | feedback_faults
        if "heating" in unit.coils:
            faults["heater"] = {"no_heating": None}
        if len(unit.coils) == 2:
            faults["compressor"]["simultaneous_heating_cooling"] = 0.5
    if unit.kind != "rtu":
        faults[p.SUPPLY_AIR_TEMP]["setpoint_not_met"] = 0.4
    if not unit.is_single_zone:
        faults[p.DUCT_STATIC_PRESSURE]["setpoint_not_met"] = 0.6
        resets = {
            p.SUPPLY_AIR_TEMP_SETPOINT: unit.setpoint_reset,
            p.DUCT_STATIC_PRESSURE_SETPOINT: unit.pressure_reset,
        }
        faults |= {setpoint: {"no_reset": None} for setpoint, has_reset in resets.items() if has_reset}
    return faults


def _list_box_faults(unit: Unit) -> dict[str, Magnitudes]:
    faults = {name: dict(SENSOR_FAULTS) for name in VAV_SENSORS}
    faults[box.ZONE_TEMP]["setpoint_not_met"] = 12.0
    faults[box.AIR_FLOW] |= {"setpoint_not_met": 0.1, "no_signal": None}
    faults[box.AIR_FLOW_SETPOINT] = {"high_minimum": 0.7}
    faults["damper"] = {"stuck": 0.8}
    if "heating" in unit.coils:
        faults["reheat_valve"] = {"stuck": 0.0, "leaking": 0.3}
    return faults


def resolve_fault(unit: Unit, fault: Fault) -> tuple[Kind, float | None]:
    """Return the fault's kind and magnitude. Raise `InputError` if `unit` cannot have the fault."""
    faults = list_injectable_faults(unit)
    defaults = faults.get(fault.component, {})
    if fault.fault not in defaults:
        choices = ", ".join(defaults or faults)
        raise InputError(f"{unit.id} cannot have {fault.component} {fault.fault}: use {choices}")
    fault_type = find_fault_type(FaultRef(fault.component, fault.fault))
    if fault_type is None:
        raise LookupError(f"no equipment type declares {fault.component} {fault.fault}")
    return fault_type.kind, defaults[fault.fault] if fault.magnitude is None else fault.magnitude
