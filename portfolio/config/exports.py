"""The tables of portfolio.toml that say how exports and their points are read."""

import codecs
import math
import re
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field
from pydantic import model_validator as validator

from portfolio.config.tables import ConfigTable, Keyword, OneOrMore, TimezoneName, convert_string
from portfolio.core import units
from portfolio.core.points import Role
from portfolio.core.text import normalize_text

DateOrder = Literal["day first", "month first", "year first"]


def _validate_unit(text: str) -> str:
    if unit := units.parse_unit(text):
        return unit.name
    raise ValueError(
        f"unknown unit {text!r}; use one such as degF, degC, percent, fraction, inH2O, Pa or cfm"
    )


def _validate_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f'unknown encoding {name!r}; use one such as "utf-8" or "cp1251"') from None
    return codecs.lookup(name).name


def _to_strings(value: Any) -> list[str]:
    return [str(item) for item in (value if isinstance(value, list | tuple) else [value])]


def _parse_signal_range(value: Any) -> tuple[float, float]:
    match value:
        case [int() | float() as low, int() | float() as high] if low != high and math.isfinite(high - low):
            return low, high
    raise ValueError(f"{value!r:.60} is not a range; give the values at 0% and at 100%, such as [2, 10]")


class ExportOptions(ConfigTable):
    """Overrides for what the reader infers about a machine's files."""

    timezone: TimezoneName | None = None  # of timestamps without an offset
    date_order: (
        Annotated[DateOrder, convert_string(lambda text: re.sub("[-_]", " ", normalize_text(text)))] | None
    ) = None
    encoding: Annotated[str, AfterValidator(_validate_encoding)] | None = None
    separator: Annotated[str, Field(pattern=r"^[\t -~]$")] | None = None
    decimal: Literal[".", ","] | None = None
    sheet: str | None = None
    header_row: Annotated[int, Field(ge=1)] | None = None
    time_column: Annotated[tuple[str, ...], OneOrMore, Field(max_length=2)] = ()
    point_column: str | None = None
    value_column: str | None = None
    machine_column: str | None = None
    quality_column: str | None = None
    # Quality codes, other than the known ones, that mark a valid value.
    good_quality: Annotated[tuple[str, ...], BeforeValidator(_to_strings)] = ()
    missing: tuple[float, ...] = ()  # numbers that mean no value


class PointConfig(ConfigTable):
    """Where a point is found in the exports."""

    column: str | None = None
    file: str | None = None
    units: Annotated[str, AfterValidator(_validate_unit)] | None = None
    role: Annotated[Role, Keyword] | None = None
    signal_range: Annotated[tuple[float, float], BeforeValidator(_parse_signal_range)] | None = None
    on_change: bool | None = None
    check: bool = True  # refuse values that look like another unit or another kind of point
    states: dict[str, float] = Field(default_factory=dict)

    @validator(mode="after")
    def _require_location(self) -> PointConfig:
        if not (self.column or self.file):
            raise ValueError('say where the point is, as in { column = "SAT", units = "degF" }')
        return self
