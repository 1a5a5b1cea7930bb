"""The [sources.NAME] tables of portfolio.toml: live sources from which telemetry is pulled."""

import os
import re
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationError

from portfolio.config.loader import PortfolioConfig
from portfolio.config.tables import CONFIG_FILE_NAME, ConfigTable, Keyword, TimezoneName, to_input_error
from portfolio.core.durations import parse_duration
from portfolio.core.errors import InputError
from portfolio.core.text import format_suggestion, normalize_text

DAY_SECONDS = 86400
_VARIABLE_PATTERN = re.compile(r"\$([A-Za-z_]\w*)")
_EMBEDDED_SECRET_PATTERN = re.compile(r"://[^/@]*:.*@|(password|pwd|token|secret)(=|%3D)", re.IGNORECASE)


def _require_variable(text: str) -> str:
    if not _VARIABLE_PATTERN.fullmatch(text):
        raise ValueError(
            'keep the secret out of this file: name an environment variable, as in "$BAS_PASSWORD"'
        )
    return text


def _reject_embedded_secret(url: str) -> str:
    if _EMBEDDED_SECRET_PATTERN.search(url):
        raise ValueError('it contains a secret; put the URL in an environment variable, and write "$NAME"')
    return url


def has_parameter(query: str, name: str) -> bool:
    return re.search(rf"(?<![:\w]):{name}\b", query) is not None


def _require_bounds(query: str) -> str:
    if not (has_parameter(query, "start") and has_parameter(query, "end")):
        raise ValueError("it must limit the rows with both bounds, as in `WHERE ts >= :start AND ts < :end`")
    return query


Seconds = Annotated[int, BeforeValidator(parse_duration)]


class LiveSourceConfig(ConfigTable):
    url: Annotated[str, AfterValidator(_reject_embedded_secret)]
    start: Annotated[date, Field(ge=date(1990, 1, 1))] | None = None  # None: a year before the first pull
    page: Annotated[Seconds, Field(ge=3600, le=366 * DAY_SECONDS)] = 7 * DAY_SECONDS
    overlap: Annotated[Seconds, Field(ge=0, le=366 * DAY_SECONDS)] = DAY_SECONDS
    timeout: Annotated[Seconds, Field(ge=1, le=DAY_SECONDS)] = 120  # for one request


class SqlSourceConfig(LiveSourceConfig):
    type: Annotated[Literal["sql"], Keyword]
    query: Annotated[str, AfterValidator(_require_bounds)]
    timezone: TimezoneName | None = None  # of a time column without UTC offsets
    epoch_unit: Literal["s", "ms"] | None = None  # of a numeric time column


class HaystackSourceConfig(LiveSourceConfig):
    type: Annotated[Literal["haystack"], Keyword]
    username: str = ""
    password: Annotated[str, AfterValidator(_require_variable)] = Field("", repr=False)
    filter: str = "point and his"
    ca_file: Path | None = None


_CONFIG_CLASSES: dict[str, type[LiveSourceConfig]] = {
    "sql": SqlSourceConfig,
    "haystack": HaystackSourceConfig,
}


def get_live_source_configs(config: PortfolioConfig) -> dict[str, LiveSourceConfig]:
    """Validate and return the sources by name. Also checks that each machine's `source` names one."""
    tables = config.sections.get("sources", {})
    if not isinstance(tables, dict) or not all(isinstance(table, dict) for table in tables.values()):
        raise InputError(f"{CONFIG_FILE_NAME}: sources: write each source as a table, [sources.NAME]")
    for machine_id, source_config in config.source_configs.items():
        if (name := source_config.source) and name not in tables:
            hint = format_suggestion(name, tables)
            raise InputError(f"{CONFIG_FILE_NAME}: {machine_id}: there is no [sources.{name}]; {hint}")
    return {name: _parse_source(name, table) for name, table in tables.items()}


def _parse_source(name: str, table: dict[str, Any]) -> LiveSourceConfig:
    source_type = next((value for key, value in table.items() if normalize_text(key) == "type"), "")
    if not (config_class := _CONFIG_CLASSES.get(normalize_text(str(source_type)))):
        raise InputError(f'{CONFIG_FILE_NAME}: sources.{name}.type: write "sql" or "haystack"')
    try:
        return config_class.model_validate(table)
    except ValidationError as error:
        raise to_input_error(error, "sources", name) from None


def resolve_variable(text: str) -> str:
    """Return the environment variable's value if `text` is "$NAME", and otherwise `text`."""
    if not (match := _VARIABLE_PATTERN.fullmatch(text)):
        return text
    if not (value := os.environ.get(match[1])):
        raise InputError(f"the environment variable {match[1]} is not set")
    return value
