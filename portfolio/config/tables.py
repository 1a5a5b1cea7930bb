"""The base class and field types of the tables in portfolio.toml."""

from collections.abc import Callable
from functools import cache
from typing import Annotated, Any
from zoneinfo import available_timezones

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic import model_validator as validator

from portfolio.core.errors import InputError
from portfolio.core.text import format_suggestion, normalize_text

CONFIG_FILE_NAME = "portfolio.toml"


def to_input_error(error: ValidationError, *keys: str) -> InputError:
    return InputError(f"{CONFIG_FILE_NAME}: {describe_validation_error(error, *keys)}")


def describe_validation_error(error: ValidationError, *keys: str) -> str:
    """Describe, in one line, the first error in the table at the path `keys`."""
    first = error.errors()[0]
    path = ".".join(str(key) for key in (*keys, *first["loc"]) if key != "[key]")
    if first["type"] == "missing":
        problem = "this key is missing; add it"
    elif first["type"] == "value_error":
        problem = first["msg"].removeprefix("Value error, ")
    elif first["type"] == "extra_forbidden":
        problem = "unknown key; remove it or check its spelling"
    elif first["type"] in ("model_type", "dict_type"):
        problem = f"{first['input']!r:.60} should be a table, written {{ key = value }} or under a [heading]"
    else:
        problem = f"{first['input']!r:.60}{first['msg'].removeprefix('Input').replace('Value', '')}"
    return ": ".join(filter(None, (path, problem)))


@cache
def get_timezones() -> dict[str, str]:
    """Return the time zones, by their normalised names."""
    return {normalize_text(zone): zone for zone in available_timezones()}


def validate_timezone(name: str) -> str:
    if zone := get_timezones().get(normalize_text(name).replace(" ", "_")):
        return zone
    hint = format_suggestion(name, get_timezones().values())
    hint = hint if hint.endswith("?") else 'use a name such as "America/Chicago", or "Etc/GMT+6" for UTC-6'
    raise ValueError(f"unknown time zone {name!r}; {hint}")


def _validate_name(name: str) -> str:
    if not name.strip() or len(name) > 100 or "/" in name or not name.isprintable():
        raise ValueError("a name has 1 to 100 printable characters, and no '/'")
    return name


def convert_string(convert: Callable[[str], Any]) -> BeforeValidator:
    return BeforeValidator(lambda value: convert(value) if isinstance(value, str) else value)


Keyword = convert_string(normalize_text)
OneOrMore = convert_string(lambda text: [text])
Name = Annotated[str, AfterValidator(_validate_name)]
TimezoneName = Annotated[str, AfterValidator(validate_timezone)]
Price = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class ConfigTable(BaseModel):
    """A TOML table whose keys may be in any case, and whose unknown keys are refused."""

    model_config = ConfigDict(frozen=True)

    @validator(mode="before")
    @classmethod
    def _normalize_keys(cls, table: Any) -> Any:
        if not isinstance(table, dict):
            return table
        keys = cls.model_fields
        if table.keys() <= keys.keys():
            return table
        for key in table:
            if normalize_text(key) not in keys:
                raise ValueError(f"unknown key {key!r}; {format_suggestion(key, keys)}")
        return {normalize_text(key): value for key, value in table.items()}

    def with_defaults(self, base: Any) -> Any:
        """Return this table, with the keys that it omits taken from `base`."""
        return base.model_copy(update={key: getattr(self, key) for key in self.model_fields_set})
