"""The points that each simulated unit logs, and the `Equipment` that a user would configure for it."""

from functools import cache

from portfolio.core import points as p
from portfolio.core.equipment import Coil, Equipment, Point
from portfolio.equipment.registry import EQUIPMENT_TYPES
from portfolio.equipment.vav import points as box
from portfolio.simulate.specs import Unit

AHU_SENSORS = (
    p.SUPPLY_AIR_TEMP,
    p.MIXED_AIR_TEMP,
    p.RETURN_AIR_TEMP,
    p.OUTDOOR_AIR_TEMP,
    p.DUCT_STATIC_PRESSURE,
    p.SUPPLY_AIR_FLOW,
)
VAV_SENSORS = (box.ZONE_TEMP, box.INLET_AIR_TEMP, box.DISCHARGE_AIR_TEMP, box.AIR_FLOW)
CIRCUIT_SENSORS = (
    "ambient_temp",
    "case_air_temp",
    "liquid_line_temp",
    "coil_inlet_temp",
    "coil_outlet_temp",
    "discharge_line_temp",
    "suction_line_temp",
)
COMPRESSOR_SPEED, DEFROST = "compressor_speed", "defrost"
HUMIDITY_POINTS = (p.OUTDOOR_AIR_HUMIDITY, p.RETURN_AIR_HUMIDITY)
ACTUATORS = ("outdoor_damper", "cooling_valve", "heating_valve")
SUPPLY_SETPOINTS = (
    p.SUPPLY_AIR_TEMP_SETPOINT,
    p.SUPPLY_AIR_TEMP_HEATING_SETPOINT,
    p.SUPPLY_AIR_TEMP_COOLING_SETPOINT,
)

_STORED_UNITS = {"temperature": "degC", "pressure": "Pa", "flow": "m3/s", "fraction": "fraction"}
_VAV_POINTS = (
    *VAV_SENSORS,
    box.ZONE_TEMP_HEATING_SETPOINT,
    box.ZONE_TEMP_COOLING_SETPOINT,
    box.AIR_FLOW_SETPOINT,
    box.DAMPER_COMMAND,
    p.OCCUPIED,
)
_CIRCUIT_POINTS = dict.fromkeys(CIRCUIT_SENSORS, Point("sensor", "temperature", "degC")) | {
    COMPRESSOR_SPEED: Point("running", "fraction", "fraction"),
    DEFROST: Point("command", "state"),
}


def get_declared_coils(unit: Unit) -> tuple[Coil, ...]:
    """A changeover coil is declared and trended as the cooling coil."""
    coils: tuple[Coil, ...] = ("cooling",) if "changeover_coil" in unit.features else unit.coils
    return tuple(coil for coil in coils if coil not in unit.untrended_coils)


def get_sensors(unit: Unit) -> tuple[str, ...]:
    """Return the sensors of the unit's model, whether or not they are logged."""
    return {"refrigeration": CIRCUIT_SENSORS, "vav": VAV_SENSORS}.get(unit.kind, AHU_SENSORS)


def get_logged_points(unit: Unit) -> dict[str, Point]:
    if unit.kind == "refrigeration":
        points = _CIRCUIT_POINTS
    elif unit.kind == "vav":
        names = {*_VAV_POINTS, *([box.REHEAT_COMMAND] if "heating" in unit.coils else [])}
        points = {name: point for name, point in _build_points("vav").items() if name in names}
    else:
        names = _list_air_handler_points(unit)
        points = {
            name: point for name, point in _build_points(get_equipment_kind(unit)).items() if name in names
        }
    return {name: point for name, point in points.items() if name not in unit.without}


def get_equipment_kind(unit: Unit) -> str:
    """Return the unit's key in the equipment registry."""
    return {"refrigeration": "generic", "vav": "vav"}.get(unit.kind, "rtu" if unit.stage_count else "ahu")


@cache
def _build_points(kind: str) -> dict[str, Point]:
    specs = EQUIPMENT_TYPES[kind].points.items()
    return {name: Point(spec.role, spec.quantity, _STORED_UNITS.get(spec.quantity)) for name, spec in specs}


def _list_air_handler_points(unit: Unit) -> set[str]:
    actuators = [f"{coil}_valve" for coil in get_declared_coils(unit)]
    names = {*AHU_SENSORS, p.SUPPLY_FAN_STATUS, p.SUPPLY_FAN_SPEED, p.OCCUPIED}
    if unit.outdoor_air_only:
        names.remove(p.MIXED_AIR_TEMP)
    else:
        actuators.append("outdoor_damper")
    names |= {f"{actuator}_command" for actuator in actuators}
    if unit.is_single_zone:
        names.remove(p.DUCT_STATIC_PRESSURE)
    else:
        names |= {p.SUPPLY_AIR_TEMP_SETPOINT, p.DUCT_STATIC_PRESSURE_SETPOINT}
    if unit.kind == "single_zone":  # a rooftop unit's thermostat has no supply air set point to log
        names |= {p.SUPPLY_AIR_TEMP_HEATING_SETPOINT, p.SUPPLY_AIR_TEMP_COOLING_SETPOINT}
    if unit.humidity:
        names |= {*HUMIDITY_POINTS}
    if unit.feedback:
        names |= {p.SUPPLY_FAN_COMMAND, *(f"{actuator}_feedback" for actuator in actuators)}
    if unit.feedback and unit.stage_count:
        names = names - {p.COOLING_VALVE_FEEDBACK, p.HEATING_VALVE_FEEDBACK} | {p.COMPRESSOR_STATUS}
    return names


def build_equipment(unit: Unit, step: int, design_air_flow: float, min_outdoor_air: float) -> Equipment:
    """`step` is in s, `design_air_flow` in m³/s, and `min_outdoor_air` a fraction."""
    points = get_logged_points(unit)
    if unit.kind == "refrigeration":
        return Equipment(unit.building, unit.name, "generic", unit.timezone, points, step=step)
    if unit.kind == "vav":
        return Equipment(
            unit.building,
            unit.name,
            "vav",
            unit.timezone,
            points,
            step=step,
            design_air_flow=round(design_air_flow, 3),
            fed_by=unit.fed_by,
        )
    is_unscheduled = any(fault.fault == "continuous_running" for fault in unit.faults)
    return Equipment(
        unit.building,
        unit.name,
        get_equipment_kind(unit),
        unit.timezone,
        points,
        coils=get_declared_coils(unit),
        step=step,
        design_air_flow=round(design_air_flow, 2),
        min_outdoor_air=1.0 if unit.outdoor_air_only else round(min_outdoor_air, 2),
        features=unit.features,
        schedule=None if is_unscheduled else unit.schedule,
    )
