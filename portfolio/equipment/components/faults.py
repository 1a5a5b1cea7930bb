"""How faults of the supply air loop relate to each other."""

from dataclasses import replace

from portfolio.analysis.interfaces import WILDCARD
from portfolio.analysis.sensors.accommodation import OFFSET_FAULTS
from portfolio.analysis.sensors.fault_types import COMMON_FAULT_TYPES, SENSOR_FAULT_TYPES
from portfolio.core.findings import FaultRef
from portfolio.core.points import (
    DUCT_STATIC_PRESSURE,
    MIXED_AIR_TEMP,
    OUTDOOR_AIR_TEMP,
    RETURN_AIR_TEMP,
    SUPPLY_AIR_TEMP,
)

# A failed actuator, or a failed supply sensor, makes the supply air loop misbehave in these ways.
_CONTROL_SYMPTOMS = (
    FaultRef("cooling_valve", "hunting"),
    FaultRef("heating_valve", "hunting"),
    FaultRef("outdoor_damper", "hunting"),
    FaultRef("heating_valve", "simultaneous_heating_cooling"),
)
SUPPLY_LOOP_SYMPTOMS = (
    *_CONTROL_SYMPTOMS,
    FaultRef(SUPPLY_AIR_TEMP, "setpoint_not_met"),
    FaultRef(WILDCARD, "unexplained_change"),
)
# A failed damper, a loop that opposes a failed valve, or a false reading makes the mixing look wrong.
MIXING_SYMPTOMS = (
    FaultRef("outdoor_damper", "excess_outdoor_air"),
    FaultRef("outdoor_damper", "insufficient_outdoor_air"),
    FaultRef("economizer", WILDCARD),
)
_SYMPTOMS_BY_SENSOR = {
    SUPPLY_AIR_TEMP: SUPPLY_LOOP_SYMPTOMS,
    MIXED_AIR_TEMP: MIXING_SYMPTOMS,
    RETURN_AIR_TEMP: MIXING_SYMPTOMS,
    OUTDOOR_AIR_TEMP: MIXING_SYMPTOMS,
    DUCT_STATIC_PRESSURE: (FaultRef(DUCT_STATIC_PRESSURE, "setpoint_not_met"),),
}
AIR_HANDLER_SENSOR_FAULT_TYPES = (
    *COMMON_FAULT_TYPES,
    *(
        replace(fault_type, component=sensor, suppresses=symptoms)
        for sensor, symptoms in _SYMPTOMS_BY_SENSOR.items()
        for fault_type in SENSOR_FAULT_TYPES
        if fault_type.fault in OFFSET_FAULTS
    ),
    # These faults upset the loop. Their readings are removed, so the remaining ones are believed.
    *(
        replace(fault_type, component=SUPPLY_AIR_TEMP, suppresses=_CONTROL_SYMPTOMS)
        for fault_type in SENSOR_FAULT_TYPES
        if fault_type.fault not in OFFSET_FAULTS
    ),
)
