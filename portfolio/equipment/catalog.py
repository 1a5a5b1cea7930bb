"""Writes the manual's reference of points, faults and rule parameters from the registry.

Run `python -m portfolio.equipment.catalog > docs/catalog.md` after changing a declaration.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from portfolio.analysis.interfaces import WILDCARD, EquipmentType, FaultType, Rule
from portfolio.analysis.rules.user_rule import USER_RULE_FAULT
from portfolio.core.durations import parse_duration
from portfolio.core.formatting import format_duration
from portfolio.equipment.registry import EQUIPMENT_TYPES

INTRODUCTION = """\
# Catalogue of points, faults and rules

`python -m portfolio.equipment.catalog` generates this page from the code.

A fault closes after "Clear days" days on which it was detectable but not detected. A component of `*` is any
sensor. To change a rule's parameters, see [configuration](configuration.md#rule-parameters).
"""


def format_catalog(equipment_types: Sequence[EquipmentType]) -> str:
    sections = [
        INTRODUCTION,
        "## Points\n",
        _format_table(["Point", "Kinds", "Quantity", "Role", "Meaning"], _iter_point_rows(equipment_types)),
        "## Faults\n",
        _format_table(
            ["Fault", "Components", "Kind", "Equipment", "Raised when", "Check on site", "Clear days"],
            _iter_fault_rows(equipment_types),
        ),
        "## Rules\n",
        _format_table(["Rule", "Equipment", "Needs", "Faults"], _iter_rule_rows(equipment_types)),
        "## Rule parameters\n\nEvery rule also has `enabled`, which is `true` by default.\n",
        _format_table(["Rule", "Parameter", "Default", "Meaning"], _iter_parameter_rows(equipment_types)),
    ]
    return "\n".join(sections)


def _format_table(columns: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows]
    return "".join(f"| {' | '.join(map(str, line))} |\n" for line in lines)


def _format_names(names: Iterable[str], separator: str = ", ") -> str:
    return separator.join(f"`{name}`" for name in dict.fromkeys(names))


def _iter_point_rows(equipment_types: Sequence[EquipmentType]) -> Iterator[Sequence[object]]:
    kinds = defaultdict(list)
    for equipment_type in equipment_types:
        for name, spec in equipment_type.points.items() if equipment_type.has_standard_points else ():
            kinds[name, spec.quantity, spec.role, spec.description].append(equipment_type.name)
    for (name, *details), names in kinds.items():
        yield f"`{name}`", _format_names(names), *details


def _iter_fault_rows(equipment_types: Sequence[EquipmentType]) -> Iterator[Sequence[object]]:
    """Fault types that differ only in their component share a row."""
    groups: dict[tuple[object, ...], list[tuple[str, FaultType]]] = defaultdict(list)
    for equipment_type in equipment_types:
        for item in (*equipment_type.fault_types.values(), USER_RULE_FAULT):
            key = item.fault, item.kind, item.description, item.action, item.clear_days
            groups[key].append((equipment_type.name, item))
    for (fault, kind, *details), members in sorted(groups.items(), key=lambda group: str(group[0][1])):
        components = [item.component for _, item in members]
        names = _format_names([WILDCARD] if WILDCARD in components else components)
        yield f"`{fault}`", names, kind, _format_names(name for name, _ in members), *details


def _group_rules(equipment_types: Sequence[EquipmentType]) -> dict[str, list[tuple[str, Rule[Any]]]]:
    groups = defaultdict(list)
    for equipment_type in equipment_types:
        for rule in equipment_type.rules:
            groups[rule.name].append((equipment_type.name, rule))
    return groups


def _iter_rule_rows(equipment_types: Sequence[EquipmentType]) -> Iterator[Sequence[object]]:
    for name, members in _group_rules(equipment_types).items():
        needs = (
            _format_names([points] if isinstance(points, str) else points, " or ")
            for points in members[0][1].required_points
        )
        faults = _format_names(item.fault for _, rule in members for item in rule.fault_types)
        yield f"`{name}`", _format_names(kind for kind, _ in members), "; ".join(needs), faults


def _iter_parameter_rows(equipment_types: Sequence[EquipmentType]) -> Iterator[Sequence[object]]:
    for name, members in _group_rules(equipment_types).items():
        parameters = members[0][1].parameters
        for key, field in type(parameters).model_fields.items():
            value = getattr(parameters, key)
            is_duration = any(getattr(item, "func", None) is parse_duration for item in field.metadata)
            default = (
                f'"{format_duration(value)}"'
                if is_duration
                else round(value, 3)
                if type(value) is float
                else value
            )
            if key != "enabled":
                yield f"`{name}`", f"`{key}`", f"`{default}`", field.description


if __name__ == "__main__":
    print(format_catalog(list(EQUIPMENT_TYPES.values())), end="")
