"""The physical relations between the sensors of an air handler or a rooftop unit."""

from collections.abc import Collection

from portfolio.analysis.sensors.relations import SETPOINTS, VALVES, Form, Relation
from portfolio.core import points as p


def select_air_handler_relations(available: Collection[str]) -> list[Relation]:
    """Return the relations whose target and required inputs are among the `available` points."""
    mixing = (p.OUTDOOR_AIR_TEMP, p.RETURN_AIR_TEMP, p.OUTDOOR_DAMPER_COMMAND, p.SUPPLY_FAN_SPEED)
    has_outdoor, has_mixed = p.OUTDOOR_AIR_TEMP in available, p.MIXED_AIR_TEMP in available
    setpoint = SETPOINTS if any(name in available for name in SETPOINTS) else (p.OUTDOOR_AIR_TEMP, p.OCCUPIED)
    pressure_inputs = p.DUCT_STATIC_PRESSURE_SETPOINT, p.SUPPLY_FAN_SPEED
    candidates: list[tuple[Form, str, tuple[str, ...], bool]] = [
        ("zone", p.RETURN_AIR_TEMP, (p.OUTDOOR_AIR_TEMP, p.SUPPLY_FAN_SPEED, p.OCCUPIED, *VALVES), True),
        ("mixing", p.MIXED_AIR_TEMP, (*mixing, p.HEATING_VALVE_COMMAND), has_outdoor),
        ("coil", p.SUPPLY_AIR_TEMP, (p.MIXED_AIR_TEMP, *mixing, *VALVES), has_mixed or has_outdoor),
        ("control", p.SUPPLY_AIR_TEMP, (*setpoint, *VALVES, p.OUTDOOR_DAMPER_COMMAND), True),
        ("tracking", p.DUCT_STATIC_PRESSURE, pressure_inputs, p.DUCT_STATIC_PRESSURE_SETPOINT in available),
    ]
    return [
        Relation(form=form, target=target, inputs=tuple(name for name in inputs if name in available))
        for form, target, inputs, has_required_inputs in candidates
        if has_required_inputs and target in available
    ]
