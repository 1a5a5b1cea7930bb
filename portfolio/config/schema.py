"""The keys of portfolio.toml and what each may hold."""

import re
from contextlib import suppress
from datetime import date, datetime
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from portfolio.config.exports import ExportOptions, PointConfig
from portfolio.config.tables import ConfigTable, Keyword, Name, OneOrMore, Price, TimezoneName, convert_string
from portfolio.config.user_rules import MAX_USER_RULES, UserRuleConfig
from portfolio.core import units
from portfolio.core.durations import parse_duration
from portfolio.core.equipment import Coil, Schedule
from portfolio.core.schedule import parse_schedule
from portfolio.core.text import format_suggestion
from portfolio.equipment.registry import EQUIPMENT_TYPES


def _parse_step(text: Any) -> int:
    with suppress(ValueError):
        if (seconds := parse_duration(text)) and 86400 % seconds == 0:
            return seconds
    raise ValueError(f'{text!r} is not a step; use one that divides a day, such as "1min", "15min" or "1h"')


def _validate_kind(kind: str) -> str:
    if kind not in EQUIPMENT_TYPES:
        raise ValueError(f"unknown kind {kind!r}; {format_suggestion(kind, EQUIPMENT_TYPES)}")
    return kind


def _parse_air_flow(text: Any) -> float:
    if flow := units.parse_measurement(str(text), "flow"):
        return flow
    raise ValueError(f'{text!r} is not an air flow; write a number and its unit, such as "12000 cfm"')


def _parse_fraction(value: Any) -> float:
    fraction = value
    if isinstance(value, str):
        fraction = (
            float(value)
            if re.fullmatch(r" *\d*\.?\d+ *", value)
            else units.parse_measurement(value, "fraction")
        )
    if not isinstance(fraction, int | float) or not 0 <= fraction <= 1:
        raise ValueError(f'{value!r} is not a fraction; write it as 0.2, or "20%"')
    return fraction


def _parse_date_or_datetime(value: Any) -> date:
    """Parse a date or a time, which TOML may give as a string or as its own type."""
    try:
        text = str(value).strip()
        parsed = date.fromisoformat(text) if len(text) <= 10 else datetime.fromisoformat(text)
    except ValueError:
        raise ValueError(f'{value!r} is not a date; write "2026-03-01" or "2026-03-01 08:00"') from None
    if not 1970 < parsed.year < 2200:
        raise ValueError(f"{text} is not in the years 1971 to 2199")
    return parsed


def _parse_date_ranges(value: Any) -> list[tuple[date, date]]:
    if not isinstance(value, list) or any(not isinstance(span, list) or len(span) != 2 for span in value):
        raise ValueError('write a list of [first, last] pairs, such as [["2026-03-01", "2026-04-15"]]')
    return [(_parse_date_or_datetime(first), _parse_date_or_datetime(last)) for first, last in value]


class TemplateConfig(ConfigTable):
    kind: Annotated[str, Keyword, AfterValidator(_validate_kind)] | None = None
    files: Annotated[tuple[str, ...], OneOrMore] = ()
    step: Annotated[int, BeforeValidator(_parse_step)] | None = None
    coils: Annotated[tuple[Annotated[Coil, Keyword], ...], OneOrMore] | None = None
    design_air_flow: Annotated[float, BeforeValidator(_parse_air_flow)] | None = None
    min_outdoor_air: Annotated[float, BeforeValidator(_parse_fraction)] | None = None
    schedule: Annotated[Schedule, BeforeValidator(lambda text: parse_schedule(str(text)))] | None = None
    baseline: Annotated[list[Any], BeforeValidator(_parse_date_ranges)] | None = None
    sensitivity: Annotated[float, Field(ge=0.25, le=4)] = 1.0
    features: Annotated[tuple[Annotated[str, Keyword], ...], OneOrMore] = ()
    fed_by: Name | None = None
    source: str | None = None  # a key of [sources]
    rules: dict[Annotated[str, Keyword], dict[Annotated[str, Keyword], Any]] = Field(default_factory=dict)
    exports: ExportOptions = ExportOptions()
    points: dict[Name, Annotated[PointConfig, convert_string(lambda name: {"column": name})]] = Field(
        default_factory=dict
    )


class EquipmentConfig(TemplateConfig):
    template: str | None = None
    exported_as: str | None = None  # its name in a file that holds several machines


class TariffConfig(ConfigTable):
    electricity: Price | None = None
    heating: Price | None = None
    cooling: Price | None = None


class BuildingConfig(ConfigTable):
    timezone: TimezoneName
    tariffs: TariffConfig = TariffConfig()
    exports: ExportOptions = ExportOptions()
    equipment: dict[Name, EquipmentConfig] = Field(default_factory=dict)


class ConfigDocument(ConfigTable):
    templates: dict[str, TemplateConfig] = Field(default_factory=dict)
    buildings: dict[Name, BuildingConfig] = Field(default_factory=dict)
    rules: Annotated[list[UserRuleConfig], Field(max_length=MAX_USER_RULES)] = []
    # Validated by the parts of the product that use them.
    web: Any = None
    digest: Any = None
    sources: Any = None
