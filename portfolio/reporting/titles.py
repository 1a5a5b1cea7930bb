"""Fault titles, rules and point metadata, looked up in the equipment registry."""

import re
from itertools import pairwise
from math import inf, nextafter
from typing import Any

from portfolio.analysis.air_side import CLOSED_THRESHOLD, FULLY_OPEN_THRESHOLD, format_position
from portfolio.analysis.interfaces import WILDCARD, FaultType, Rule
from portfolio.core.equipment import Equipment
from portfolio.core.findings import FaultRef
from portfolio.core.points import Quantity, format_name
from portfolio.equipment import registry

DEFAULT_TITLE = "{component} {fault}"  # for a stored fault whose type is no longer declared
# The ranges (low, high] of the magnitude within which a title's words stay the same.
_MAGNITUDE_LIMITS = (-inf, nextafter(0, -1), CLOSED_THRESHOLD, nextafter(FULLY_OPEN_THRESHOLD, 0), inf)


def find_fault_type(machine: Equipment | None, ref: FaultRef) -> FaultType | None:
    """Find `ref` in the type of `machine`, or else in any type: the machine may be retired or remapped."""
    if machine is None or (own_type := machine.find_fault_type(ref)) is None:
        return registry.find_fault_type(ref)
    # A wildcard for "any sensor" must not claim a part that only the machine's former type has.
    is_foreign_part = own_type.component == WILDCARD and ref.component not in machine.points
    return (registry.find_fault_type(ref) or own_type) if is_foreign_part else own_type


def get_equipment_label(kind: str) -> str:
    return registry.EQUIPMENT_TYPES[kind].label if kind in registry.EQUIPMENT_TYPES else kind


def get_standard_quantity(point_name: str | None) -> Quantity:
    """Return the quantity of a standard point, for a machine that does not map it any more."""
    specs = (each.points.get(point_name or "") for each in registry.EQUIPMENT_TYPES.values())
    return next((spec.quantity for spec in specs if spec), "other")


def format_title(
    fault_type: FaultType | None, ref: FaultRef, magnitude: float | None = None, offset: str = ""
) -> str:
    """Fill in the title of `fault_type`. `offset` is the absolute `magnitude`, formatted with its unit."""
    template = fault_type.title if fault_type else DEFAULT_TITLE
    values = {"component": format_name(ref.component), "fault": format_name(ref.fault)}
    if fault_type and fault_type.magnitude_title and magnitude is not None:
        template = fault_type.magnitude_title
        direction = "low" if magnitude < 0 else "high"
        values |= {"offset": offset, "direction": direction, "position": format_position(magnitude)}
    title = template.format_map(values).replace(
        "sensor sensor", "sensor"
    )  # a point's own name may end in "sensor"
    return title[:1].upper() + title[1:]


def list_title_variants(kind: str, ref: FaultRef) -> list[tuple[tuple[float, float] | None, str]]:
    """Return each title that `ref` can have, with the range (low, high] of its magnitude or None for any."""
    candidates = (each.find_fault_type(ref) for each in registry.EQUIPMENT_TYPES.values())
    fault_types = {each for each in candidates if each and each.kind == kind}
    variants: list[tuple[tuple[float, float] | None, str]] = []
    for fault_type in fault_types or [None]:
        variants.append((None, format_title(fault_type, ref)))
        if fault_type and fault_type.magnitude_title:
            for low, high in pairwise(_MAGNITUDE_LIMITS):
                title = format_title(fault_type, ref, (max(low, -1) + min(high, 1)) / 2)
                variants.append(((low, high), re.sub(r"\d", "", title)))
    return variants


def format_type_title(fault_type: FaultType) -> str:
    """Return the title of a fault type as such. A wildcard component reads as "a point"."""
    component = "a point" if fault_type.component == WILDCARD else fault_type.component
    return format_title(fault_type, FaultRef(component, fault_type.fault))


def list_skipped_rules(machine: Equipment) -> list[tuple[Rule[Any], str]]:
    """Return each rule of the machine's type that does not run on it, with the reason."""
    skipped = []
    for rule in machine.type.rules:
        groups = [(names,) if isinstance(names, str) else names for names in rule.required_points]
        missing = [" or ".join(group) for group in groups if machine.points.keys().isdisjoint(group)]
        if not rule.is_enabled(machine):
            skipped.append((rule, f"Needs {'; '.join(missing)}" if missing else "Disabled in portfolio.toml"))
    return skipped
