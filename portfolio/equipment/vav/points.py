"""The points of a VAV box. Each is optional."""

from portfolio.core.points import OCCUPIED, PointSpec

ZONE_TEMP = "zone_temp"
ZONE_TEMP_SETPOINT = "zone_temp_setpoint"
ZONE_TEMP_HEATING_SETPOINT = "zone_temp_heating_setpoint"
ZONE_TEMP_COOLING_SETPOINT = "zone_temp_cooling_setpoint"
AIR_FLOW = "air_flow"
AIR_FLOW_SETPOINT = "air_flow_setpoint"
DAMPER_COMMAND = "damper_command"
REHEAT_COMMAND = "reheat_command"
INLET_AIR_TEMP = "inlet_air_temp"
DISCHARGE_AIR_TEMP = "discharge_air_temp"
ZONE_SETPOINTS = (ZONE_TEMP_SETPOINT, ZONE_TEMP_HEATING_SETPOINT, ZONE_TEMP_COOLING_SETPOINT)

VAV_POINTS = {
    ZONE_TEMP: PointSpec(
        "sensor",
        "temperature",
        "Air in the zone",
        (-10.0, 55.0),
        (*ZONE_SETPOINTS, REHEAT_COMMAND, DAMPER_COMMAND),
    ),
    ZONE_TEMP_SETPOINT: PointSpec("setpoint", "temperature", "A single zone set point"),
    ZONE_TEMP_HEATING_SETPOINT: PointSpec("setpoint", "temperature", "Heating starts below it"),
    ZONE_TEMP_COOLING_SETPOINT: PointSpec("setpoint", "temperature", "Cooling starts above it"),
    AIR_FLOW: PointSpec(
        "sensor", "flow", "Airflow through the box", None, (AIR_FLOW_SETPOINT, DAMPER_COMMAND)
    ),
    AIR_FLOW_SETPOINT: PointSpec("setpoint", "flow", "The airflow set point in effect"),
    DAMPER_COMMAND: PointSpec("command", "fraction", "The damper's command or position"),
    REHEAT_COMMAND: PointSpec("command", "fraction", "The reheat coil's command"),
    # An air handler's freeze protection stops its fan well above the lower limit.
    INLET_AIR_TEMP: PointSpec(
        "sensor", "temperature", "Air entering the box", (-5.0, 70.0), (DISCHARGE_AIR_TEMP,)
    ),
    DISCHARGE_AIR_TEMP: PointSpec(
        "sensor",
        "temperature",
        "Air leaving the box",
        (-35.0, 95.0),
        (INLET_AIR_TEMP, ZONE_TEMP, REHEAT_COMMAND),
    ),
    OCCUPIED: PointSpec("status", "state", "Whether the zone is in occupied mode"),
}
