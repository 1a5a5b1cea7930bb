"""From a machine's table in portfolio.toml to an `Equipment`. A ValueError starts with the key at fault."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import Any
from zoneinfo import ZoneInfo

from pydantic import ValidationError

from portfolio.analysis.interfaces import EquipmentType, RuleParameters
from portfolio.config.exports import PointConfig
from portfolio.config.point_spelling import find_misspelled_point
from portfolio.config.schema import BuildingConfig, ConfigDocument, EquipmentConfig
from portfolio.config.tables import CONFIG_FILE_NAME, describe_validation_error
from portfolio.core import units
from portfolio.core.equipment import Coil, Equipment, Point, Tariffs
from portfolio.core.errors import InputError
from portfolio.core.points import COOLING_VALVE_COMMAND, HEATING_VALVE_COMMAND, Quantity
from portfolio.core.text import format_suggestion, normalize_text
from portfolio.equipment.registry import EQUIPMENT_TYPES

MAX_POINTS = 500
COMMAND_BY_COIL: dict[Coil, str] = {"cooling": COOLING_VALVE_COMMAND, "heating": HEATING_VALVE_COMMAND}


def apply_template(table: EquipmentConfig, document: ConfigDocument) -> EquipmentConfig:
    if table.template is None:
        return table
    if table.template not in document.templates:
        suggestion = format_suggestion(table.template, document.templates)
        raise ValueError(f"template: no template {table.template!r}; {suggestion}")
    template = document.templates[table.template]
    inherited = {key: getattr(template, key) for key in template.model_fields_set - table.model_fields_set}
    merged = {
        "points": template.points | table.points,
        "exports": table.exports.with_defaults(template.exports),
        "rules": template.rules
        | {name: template.rules.get(name, {}) | values for name, values in table.rules.items()},
    }
    return table.model_copy(update=inherited | merged)


def build_equipment(
    building_name: str, building: BuildingConfig, name: str, table: EquipmentConfig
) -> Equipment:
    if table.kind is None:
        kinds = " or ".join(f'"{kind}"' for kind in EQUIPMENT_TYPES)
        raise ValueError(f"kind: this key is missing; add kind = {kinds}")
    equipment_type = EQUIPMENT_TYPES[table.kind]
    if not 0 < len(table.points) <= MAX_POINTS:
        raise ValueError(f"points: map 1 to {MAX_POINTS} points, here or through a template")
    points = {}
    for point_name, point_config in table.points.items():
        try:
            points[point_name] = _build_point(point_name, point_config, equipment_type)
        except ValueError as error:
            raise ValueError(f"points.{point_name}: {error}") from None
    mapped_coils = tuple(coil for coil, command in COMMAND_BY_COIL.items() if command in points)
    timezone = ZoneInfo(building.timezone)
    baseline = tuple(_to_datetime_range(first, last, timezone) for first, last in table.baseline or ())
    return Equipment(
        building=building_name,
        name=name,
        kind=table.kind,
        timezone=building.timezone,
        points=points,
        coils=mapped_coils if table.coils is None else table.coils,
        step=table.step,
        design_air_flow=table.design_air_flow,
        min_outdoor_air=table.min_outdoor_air,
        schedule=table.schedule,
        baseline=None if table.baseline is None else baseline,
        tariffs=Tariffs(**dict(building.tariffs)),
        sensitivity=table.sensitivity,
        features=tuple(_validate_feature(feature, equipment_type) for feature in table.features),
        fed_by=table.fed_by,
        rule_parameters={
            rule_name: _build_rule_parameters(rule_name, values, equipment_type)
            for rule_name, values in table.rules.items()
        },
    )


def resolve_fed_by(machines: Sequence[Equipment]) -> tuple[Equipment, ...]:
    """Check each `fed_by` among one building's machines, and give it the exact name of its machine."""
    by_name = {normalize_text(machine.name): machine for machine in machines}

    def resolve(machine: Equipment, name: str) -> Equipment:
        key = f"{CONFIG_FILE_NAME}: buildings.{machine.building}.equipment.{machine.name}.fed_by"
        if (upstream := by_name.get(normalize_text(name))) is None:
            suggestion = format_suggestion(name, [other.name for other in machines])
            raise InputError(f"{key}: the building has no equipment {name!r}; {suggestion}")
        ancestor: Equipment | None = upstream
        for _ in machines:
            if ancestor is None:
                return replace(machine, fed_by=upstream.name)
            ancestor = by_name.get(normalize_text(ancestor.fed_by or ""))
        raise InputError(f"{key}: {name!r} leads to a cycle; a machine cannot feed itself")

    return tuple(resolve(machine, machine.fed_by) if machine.fed_by else machine for machine in machines)


def _validate_feature(feature: str, equipment_type: EquipmentType) -> str:
    name = feature.replace(" ", "_").replace("-", "_")
    if name not in equipment_type.features:
        advice = format_suggestion(name, equipment_type.features) if equipment_type.features else "remove it"
        raise ValueError(f"features: kind {equipment_type.name!r} has no feature {feature!r}; {advice}")
    return name


def _build_rule_parameters(
    name: str, values: dict[str, Any], equipment_type: EquipmentType
) -> RuleParameters:
    defaults: dict[str, RuleParameters] = {rule.name: rule.parameters for rule in equipment_type.rules}
    if name not in defaults:
        advice = format_suggestion(name, defaults) if defaults else "remove it"
        raise ValueError(f"rules: kind {equipment_type.name!r} has no rule {name!r}; {advice}")
    model = type(defaults[name])
    if unknown := next((key for key in values if key not in model.model_fields), None):
        raise ValueError(
            f"rules.{name}: unknown key {unknown!r}; {format_suggestion(unknown, model.model_fields)}"
        )
    try:
        parsed = model.model_validate(values)
    except ValidationError as error:
        raise ValueError(describe_validation_error(error, "rules", name)) from None
    return defaults[name].replace(**{key: getattr(parsed, key) for key in values})


def _build_point(name: str, config: PointConfig, equipment_type: EquipmentType) -> Point:
    if name == "time":
        raise ValueError("'time' names the timestamps; choose another name")
    spec = equipment_type.points.get(name)
    if spec is None and equipment_type.has_standard_points:
        reserved_names = tuple(key for key, item in equipment_type.points.items() if item.is_reserved)
        if intended := find_misspelled_point(name, reserved_names):
            raise ValueError(
                f"did you mean {intended!r}? If it is another point, give it a more distinct name"
            )
    if spec and not spec.is_reserved and config.role not in (None, spec.role):
        spec = None  # the user's own point, with the name of an optional standard one
    if config.signal_range:
        if spec and spec.quantity != "fraction":
            raise ValueError(f"signal_range scales a command, but this point is a {spec.quantity}; remove it")
        return Point(
            config.role or (spec.role if spec else "command"), "fraction", "percent", config.signal_range
        )
    unit = units.parse_unit(config.units) if config.units else None
    if spec is None:
        role = config.role or "sensor"
        quantity: Quantity = "state" if role == "status" else unit.quantity if unit else "other"
        return Point(role, quantity, config.units)
    if unit and unit.quantity != spec.quantity and (spec.quantity, unit.name) != ("state", "fraction"):
        stored_unit = units.STORED_UNITS.get(spec.quantity)
        advice = f"use units such as {stored_unit!r}" if stored_unit else "remove units"
        if spec.quantity == "fraction":
            advice += ", or add signal_range = [2, 10], the raw values at 0% and at 100%"
        raise ValueError(
            f"this point is a {spec.quantity}, which {config.units!r} does not measure; {advice}"
        )
    return Point(config.role or spec.role, spec.quantity, config.units)


def _to_datetime_range(first: date, last: date, timezone: ZoneInfo) -> tuple[datetime, datetime]:
    """Convert an inclusive range of days or times into one with an exclusive end."""

    def localize(value: date) -> datetime:
        if isinstance(value, datetime):
            return value if value.tzinfo else value.replace(tzinfo=timezone)
        return datetime.combine(value, time(), timezone)

    start = localize(first)
    end = localize(last + (timedelta(seconds=1) if isinstance(last, datetime) else timedelta(days=1)))
    if end <= start:
        raise ValueError(f"baseline: {first} is after {last}; write the earlier one first")
    return start, end
