"""The faults of a VAV box, and those upstream of it that several boxes show together."""

from dataclasses import replace

from portfolio.analysis.interfaces import WILDCARD, FaultType
from portfolio.analysis.sensors.fault_types import COMMON_FAULT_TYPES
from portfolio.core.findings import FaultRef
from portfolio.equipment.vav import points

# These faults show only under load, so it takes two weeks without them to close one.
LOAD_DEPENDENT_CLEAR_DAYS = 14
_AIRFLOW_POINTS = (points.AIR_FLOW, points.AIR_FLOW_SETPOINT, points.DAMPER_COMMAND)
_REHEAT_POINTS = (points.DISCHARGE_AIR_TEMP, points.INLET_AIR_TEMP, points.ZONE_TEMP, points.REHEAT_COMMAND)

ZONE_TEMP_NOT_MET = FaultType(
    points.ZONE_TEMP,
    "setpoint_not_met",
    "performance",
    title="Zone off its set point",
    magnitude_title="Zone temperature {offset} too {direction}",
    description="The zone stays too warm or too cold for hours, and no fault of its box explains it.",
    action="Check that the set point is reasonable, then the zone's load, its sensor's location, and the "
    "temperature of the air that the box delivers.",
    plot_points=(points.ZONE_TEMP, *points.ZONE_SETPOINTS, points.REHEAT_COMMAND, points.DAMPER_COMMAND),
    clear_days=LOAD_DEPENDENT_CLEAR_DAYS,
)
DRIVES_RESET = FaultType(
    "damper",
    "drives_reset",
    "opportunity",
    title="Zone drives the duct pressure reset",
    description="The damper is fully open for most of a week while those of the other boxes are not.",
    action="Check the box's maximum airflow against its size, and its duct for a restriction. Until then, "
    "exclude the zone from the air handler's pressure reset.",
    plot_points=_AIRFLOW_POINTS,
)
_AIRFLOW_SYMPTOMS = (ZONE_TEMP_NOT_MET.ref, DRIVES_RESET.ref)
AIR_FLOW_NOT_MET = FaultType(
    points.AIR_FLOW,
    "setpoint_not_met",
    "performance",
    title="Airflow off its set point",
    description="Airflow stays more than 30% from its set point for hours, and no cause is established.",
    action="Watch the damper follow its command. Then check the duct for a restriction, the pressure at the "
    "box's inlet, the flow sensor's tubes, and whether the box can deliver this set point.",
    plot_points=_AIRFLOW_POINTS,
    clear_days=LOAD_DEPENDENT_CLEAR_DAYS,
    suppresses=_AIRFLOW_SYMPTOMS,
)
DAMPER_STUCK = FaultType(
    "damper",
    "stuck",
    "mechanical",
    title="Damper stuck",
    description="Airflow is off its set point and does not respond to the damper command.",
    action="Command the damper closed, then open, and watch its shaft. Check the actuator and its set screw.",
    plot_points=_AIRFLOW_POINTS,
    clear_days=2,
    suppresses=_AIRFLOW_SYMPTOMS,
)
AIR_FLOW_NO_SIGNAL = FaultType(
    points.AIR_FLOW,
    "no_signal",
    "sensor",
    title="Airflow sensor reads zero",
    description="Airflow reads zero while the discharge temperature shows that supply air flows.",
    action="Check the flow sensor's tubes for a kink or a loose end, and the controller's flow calibration.",
    plot_points=(*_AIRFLOW_POINTS, points.DISCHARGE_AIR_TEMP),
    clear_days=1,
    suppresses=(*_AIRFLOW_SYMPTOMS, FaultRef(points.AIR_FLOW, "stuck")),
)
SUPPLY_AIR_SHORTAGE = FaultType(
    "supply_air",
    "shortage",
    "performance",
    title="Several boxes short of air",
    description="At least three boxes of one air handler, and a third of them, are short of air at once.",
    action="Check the air handler's fan and duct pressure, then the fire and smoke dampers in the main duct.",
    plot_points=(
        *_AIRFLOW_POINTS,
        "duct_static_pressure",
        "duct_static_pressure_setpoint",
        "supply_fan_speed",
    ),
    clear_days=3,
    scope="upstream",
    suppresses=(
        *_AIRFLOW_SYMPTOMS,
        FaultRef(points.AIR_FLOW, WILDCARD),
        DAMPER_STUCK.ref,
    ),
)
# The air handler's own fault, which the boxes that it starves share.
LOW_DUCT_PRESSURE = replace(
    SUPPLY_AIR_SHORTAGE,
    component="duct_static_pressure",
    fault="setpoint_not_met",
    title="Duct pressure off its set point",
    description="Several boxes are short of air while their air handler misses its duct pressure set point.",
)
REHEAT_STUCK = FaultType(
    "reheat_valve",
    "stuck",
    "mechanical",
    title="Reheat gives no heat",
    description="The air is not warmed for hours with reheat commanded fully on.",
    action="Feel the pipes on both sides of the reheat valve, and check its actuator and isolating valves. "
    "For an electric coil, check its breaker, airflow switch and thermal cut-out.",
    plot_points=_REHEAT_POINTS,
    clear_days=2,
    suppresses=(ZONE_TEMP_NOT_MET.ref,),
)
REHEAT_LEAKING = FaultType(
    "reheat_valve",
    "leaking",
    "mechanical",
    title="Reheat valve leaking",
    description="The air is warmed for hours with reheat commanded off.",
    action="Check that the actuator closes the reheat valve fully, and inspect the valve's seat.",
    plot_points=_REHEAT_POINTS,
    clear_days=2,
    suppresses=(ZONE_TEMP_NOT_MET.ref,),
)
NO_HOT_WATER = FaultType(
    "hot_water",
    "unavailable",
    "mechanical",
    title="No hot water",
    description="The reheat of three or more boxes gives no heat, and that of no other box does.",
    action="Check that the hot water plant and its pump are running.",
    plot_points=_REHEAT_POINTS,
    clear_days=2,
    scope="building",
    suppresses=(ZONE_TEMP_NOT_MET.ref,),
)
HIGH_MINIMUM_FLOW = FaultType(
    points.AIR_FLOW_SETPOINT,
    "high_minimum",
    "opportunity",
    title="Minimum airflow forces reheat",
    description="The box reheats for 30% of its running, at a minimum airflow over 40% of its maximum.",
    action="Lower the minimum airflow to what ventilation needs, usually 20 to 30% of the maximum.",
    plot_points=(*_AIRFLOW_POINTS, points.REHEAT_COMMAND),
    clear_days=30,  # reheat is seasonal
)

SENSOR_FAULT_TYPES = (
    *COMMON_FAULT_TYPES,
    # The inlet temperature is often one value that the air handler sends to all of its boxes.
    *(
        replace(fault_type, component=points.INLET_AIR_TEMP, scope="upstream")
        for fault_type in COMMON_FAULT_TYPES
        if fault_type.component == WILDCARD
    ),
)
