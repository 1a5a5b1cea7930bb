"""The point vocabulary: the standard point names, and their roles and quantities."""

from dataclasses import dataclass
from typing import Literal

# sensor: diagnosed. command, setpoint: inputs only. status: on or off. running: above zero while it runs.
Role = Literal["sensor", "command", "setpoint", "status", "running"]
# Stored as °C, Pa, m³/s, 0 to 1, and 0 or 1. "other" keeps the units that it came in.
Quantity = Literal["temperature", "pressure", "flow", "fraction", "state", "other"]

SUPPLY_AIR_TEMP = "supply_air_temp"
MIXED_AIR_TEMP = "mixed_air_temp"
RETURN_AIR_TEMP = "return_air_temp"
OUTDOOR_AIR_TEMP = "outdoor_air_temp"
SUPPLY_AIR_TEMP_SETPOINT = "supply_air_temp_setpoint"
SUPPLY_AIR_TEMP_HEATING_SETPOINT = "supply_air_temp_heating_setpoint"
SUPPLY_AIR_TEMP_COOLING_SETPOINT = "supply_air_temp_cooling_setpoint"
SUPPLY_FAN_STATUS = "supply_fan_status"
SUPPLY_FAN_SPEED = "supply_fan_speed"
OUTDOOR_DAMPER_COMMAND = "outdoor_damper_command"
COOLING_VALVE_COMMAND = "cooling_valve_command"
HEATING_VALVE_COMMAND = "heating_valve_command"
DUCT_STATIC_PRESSURE = "duct_static_pressure"
DUCT_STATIC_PRESSURE_SETPOINT = "duct_static_pressure_setpoint"
SUPPLY_AIR_FLOW = "supply_air_flow"
OCCUPIED = "occupied"
OUTDOOR_AIR_HUMIDITY = "outdoor_air_humidity"
RETURN_AIR_HUMIDITY = "return_air_humidity"
OUTDOOR_DAMPER_FEEDBACK = "outdoor_damper_feedback"
COOLING_VALVE_FEEDBACK = "cooling_valve_feedback"
HEATING_VALVE_FEEDBACK = "heating_valve_feedback"
SUPPLY_FAN_COMMAND = "supply_fan_command"
COMPRESSOR_STATUS = "compressor_status"
# A weather station's or service's outdoor temperature: a reference for outdoor sensors, never diagnosed.
WEATHER_TEMP = "weather_temp"


@dataclass(frozen=True)
class PointSpec:
    """A standard point of an equipment type."""

    role: Role
    quantity: Quantity
    description: str = ""
    valid_range: tuple[float, float] | None = None  # in stored units; readings outside it are impossible
    related_points: tuple[str, ...] = ()  # plotted with this sensor: its set points, inputs and commands
    is_reserved: bool = True  # False if users may have a point of their own with this name, or a similar one


def format_name(name: str) -> str:
    """Format the name of a point, component or fault for use in a sentence."""
    return " ".join("temperature" if word == "temp" else word for word in name.split("_"))
