"""The mechanical faults of an air handler."""

from enum import IntEnum

from portfolio.analysis.interfaces import FaultType
from portfolio.core import points
from portfolio.core.findings import FaultRef
from portfolio.core.points import format_name
from portfolio.equipment.components.faults import MIXING_SYMPTOMS, SUPPLY_LOOP_SYMPTOMS

PLANT_BY_VALVE = {"cooling_valve": "chilled_water", "heating_valve": "hot_water"}
MECHANICAL_CLEAR_DAYS = 2
_COIL_SENSORS = (points.SUPPLY_AIR_TEMP, points.MIXED_AIR_TEMP)
_MIXING_SENSORS = (
    points.MIXED_AIR_TEMP,
    points.SUPPLY_AIR_TEMP,
    points.OUTDOOR_AIR_TEMP,
    points.RETURN_AIR_TEMP,
)


class ProofType(IntEnum):
    """What was measured of an actuator. It is stored in the statistics of the classifier's result."""

    EXCESS_FLOW = 1  # flow through a closed valve or damper
    DEFICIT = 2  # too little flow through an open one
    DEFICIT_AT_HIGH_LOAD = 3  # the same, where a healthy coil may be at its capacity


def _declare_actuator_faults(actuator: str, sensors: tuple[str, ...], seal: str) -> list[FaultType]:
    name = format_name(actuator)
    texts = {
        "stuck": (
            "The air temperatures show that it stays in one position, whatever its command.",
            f"Check the {name}'s actuator and linkage, and look for a hand override.",
        ),
        "leaking": (
            "The air temperatures show flow through it while it is commanded closed.",
            f"Check that the actuator drives the {name} fully home, and inspect its {seal}.",
        ),
    }
    return [
        FaultType(
            actuator,
            fault,
            "mechanical",
            title="{component} {fault}",
            magnitude_title="{component} stuck {position}" if fault == "stuck" else None,
            description=description,
            action=action,
            plot_points=(*sensors[:2], f"{actuator}_command"),
            clear_days=MECHANICAL_CLEAR_DAYS,
            suppresses=(*SUPPLY_LOOP_SYMPTOMS, *MIXING_SYMPTOMS, FaultRef(actuator, "command_mismatch")),
            confounding_sensors=sensors,
        )
        for fault, (description, action) in texts.items()
    ]


ACTUATOR_FAULT_TYPES = {
    fault_type.ref: fault_type
    for fault_type in (
        *_declare_actuator_faults("outdoor_damper", _MIXING_SENSORS, "blade seals"),
        *_declare_actuator_faults("cooling_valve", _COIL_SENSORS, "seat and any bypass"),
        *_declare_actuator_faults("heating_valve", _COIL_SENSORS, "seat and any bypass"),
    )
}
