"""Checks on site that distinguish a cause from its alternative."""

from portfolio.analysis.air_side import COIL_BY_COMPONENT, COMMAND_BY_COMPONENT
from portfolio.core.findings import FaultRef
from portfolio.core.points import format_name

WATER_BY_COIL = {"cooling": "chilled water", "heating": "hot water"}


def describe_distinguishing_check(component: str, fault: str, alternative: FaultRef) -> str:
    """Describe the check on site that distinguishes a cause from its `alternative`."""
    other_component, other_fault = alternative
    if other_component == component:
        return _describe_same_component_check(component, {fault, other_fault})
    coil = COIL_BY_COMPONENT.get(component)
    if coil and coil == COIL_BY_COMPONENT.get(other_component):
        return (
            f"Measure the {WATER_BY_COIL[coil]} ahead of the valve: if it is at temperature and flowing, "
            f"the fault is in the {coil} valve; if not, in the plant, its pump or an isolating valve."
        )
    # Test the cause that is quicker to test: a sensor, then the damper, then a valve or the plant.
    tested, other = sorted(
        (component, other_component),
        key=lambda part: (part in COIL_BY_COMPONENT, part in COMMAND_BY_COMPONENT),
    )
    outcomes = f"the fault is in the {format_component(tested)}; if not, in the {format_component(other)}"
    return f"{_describe_component_test(tested)}, {outcomes}."


def format_component(component: str) -> str:
    if component in COMMAND_BY_COMPONENT:
        return format_name(component)
    return f"{format_name(component)} {'supply' if component in COIL_BY_COMPONENT else 'sensor'}"


def _describe_component_test(component: str) -> str:
    """Describe a check, and the outcome that shows `component` to be faulty."""
    if component == "outdoor_damper":
        return "Command the outdoor damper shut, then open, and watch the blades: if they do not follow"
    if component == "supply_fan":
        return "Raise the fan's speed command and watch the wheel and belt: if they do not follow"
    if component in COIL_BY_COMPONENT and component in COMMAND_BY_COMPONENT:
        return (
            f"Command the {format_name(component)} shut, then open, and measure the air on both sides of its "
            "coil: if the air changes while it is shut, or does not once it is open"
        )
    if component in COIL_BY_COMPONENT:
        return f"Measure the {format_name(component)} at the unit: if it is off temperature or not flowing"
    meter = "thermometer" if "temp" in component else "instrument"
    return f"Hold a calibrated {meter} beside the {format_component(component)}: if the two disagree"


def _describe_same_component_check(component: str, faults: set[str]) -> str:
    if faults == {"stuck", "leaking"}:
        return (
            f"Stroke the {format_name(component)} from shut to open: if it does not move it is stuck; "
            "if it moves, yet passes when shut, it is leaking."
        )
    return f"Check the {format_component(component)} again a day later, to see whether its error has changed."
