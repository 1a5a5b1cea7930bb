"""The standard points of air handlers and rooftop units."""

from portfolio.core import points
from portfolio.core.points import PointSpec, Quantity, Role

_SETPOINTS = (
    points.SUPPLY_AIR_TEMP_SETPOINT,
    points.SUPPLY_AIR_TEMP_HEATING_SETPOINT,
    points.SUPPLY_AIR_TEMP_COOLING_SETPOINT,
)
VALVE_POINTS = (points.COOLING_VALVE_COMMAND, points.HEATING_VALVE_COMMAND)
FAN_POINTS = (points.SUPPLY_FAN_SPEED, points.SUPPLY_FAN_STATUS)

# Only rules read these. None has the role of a sensor, so no soft sensor diagnoses them.
_RULE_INPUTS: dict[str, tuple[Role, Quantity, str]] = {
    points.OUTDOOR_AIR_HUMIDITY: ("command", "fraction", "Relative humidity of outdoor air"),
    points.RETURN_AIR_HUMIDITY: ("command", "fraction", "Relative humidity of return air"),
    points.OUTDOOR_DAMPER_FEEDBACK: ("command", "fraction", "The outdoor damper's measured position"),
    points.COOLING_VALVE_FEEDBACK: ("command", "fraction", "The cooling valve's measured position"),
    points.HEATING_VALVE_FEEDBACK: ("command", "fraction", "The heating valve's measured position"),
    points.SUPPLY_FAN_COMMAND: ("status", "state", "The supply fan's start command"),
    points.COMPRESSOR_STATUS: ("status", "state", "Whether a compressor runs"),
}

AHU_POINTS = {
    points.SUPPLY_AIR_TEMP: PointSpec(
        "sensor",
        "temperature",
        "Air leaving the unit",
        (-35.0, 80.0),
        (points.MIXED_AIR_TEMP, *_SETPOINTS, *VALVE_POINTS),
    ),
    points.MIXED_AIR_TEMP: PointSpec(
        "sensor",
        "temperature",
        "Air entering the coils",
        (-45.0, 70.0),
        (points.OUTDOOR_AIR_TEMP, points.RETURN_AIR_TEMP, points.OUTDOOR_DAMPER_COMMAND),
    ),
    points.RETURN_AIR_TEMP: PointSpec(
        "sensor",
        "temperature",
        "Air returning from the zones",
        (-10.0, 55.0),
        (points.OUTDOOR_DAMPER_COMMAND, points.SUPPLY_FAN_SPEED),
    ),
    points.OUTDOOR_AIR_TEMP: PointSpec(
        "sensor",
        "temperature",
        "The outdoor sensor that the unit's controller reads",
        (-55.0, 60.0),
        (points.WEATHER_TEMP, points.OUTDOOR_DAMPER_COMMAND),
    ),
    points.SUPPLY_AIR_TEMP_SETPOINT: PointSpec("setpoint", "temperature", "A single supply air set point"),
    points.SUPPLY_AIR_TEMP_HEATING_SETPOINT: PointSpec("setpoint", "temperature", "Heating starts below it"),
    points.SUPPLY_AIR_TEMP_COOLING_SETPOINT: PointSpec("setpoint", "temperature", "Cooling starts above it"),
    points.SUPPLY_FAN_STATUS: PointSpec("status", "state", "Whether the supply fan runs"),
    points.SUPPLY_FAN_SPEED: PointSpec("command", "fraction", "The supply fan's speed"),
    points.OUTDOOR_DAMPER_COMMAND: PointSpec("command", "fraction", "The outdoor damper's command"),
    points.COOLING_VALVE_COMMAND: PointSpec("command", "fraction", "The cooling coil's command"),
    points.HEATING_VALVE_COMMAND: PointSpec("command", "fraction", "The heating coil's command"),
    points.DUCT_STATIC_PRESSURE: PointSpec(
        "sensor",
        "pressure",
        "Static pressure in the supply duct",
        (-500.0, 5000.0),
        (points.DUCT_STATIC_PRESSURE_SETPOINT, *FAN_POINTS),
    ),
    points.DUCT_STATIC_PRESSURE_SETPOINT: PointSpec("setpoint", "pressure", "The duct pressure set point"),
    points.SUPPLY_AIR_FLOW: PointSpec("sensor", "flow", "Supply airflow", related_points=FAN_POINTS),
    points.OCCUPIED: PointSpec("status", "state", "Whether the building is in occupied mode"),
    points.WEATHER_TEMP: PointSpec("command", "temperature", "Outdoor temperature from a weather station"),
    **{name: PointSpec(*fields, is_reserved=False) for name, fields in _RULE_INPUTS.items()},
}
