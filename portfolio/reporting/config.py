"""The [web] and [[digest]] tables of portfolio.toml."""

from datetime import time
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from portfolio.config.loader import PortfolioConfig
from portfolio.config.tables import CONFIG_FILE_NAME, ConfigTable, Keyword, Name, OneOrMore, to_input_error
from portfolio.core.errors import InputError
from portfolio.core.text import format_suggestion


def _validate_base_url(url: str) -> str:
    scheme, _, host = url.rstrip("/").partition("://")
    if scheme not in ("http", "https") or not host or "/" in host:
        raise ValueError(
            'write the address at which users open the web app, such as "https://fdd.example.org"'
        )
    return f"{scheme}://{host}"


class WebConfig(ConfigTable):
    # The base of links in digests, reports and the API.
    url: Annotated[str, AfterValidator(_validate_base_url)] | None = None
    currency: Annotated[str, Field(max_length=5)] = "$"  # the currency of the tariffs
    units: Annotated[Literal["site", "si", "us"], Keyword] = "site"


class DigestConfig(ConfigTable):
    name: Name
    to: str = Field(repr=False)  # an Apprise URL, or $VARIABLE that holds one
    buildings: Annotated[tuple[str, ...], OneOrMore] = ()  # empty is all
    latest: time = time(7)  # local time at which it is sent even if some buildings are not analysed
    attach_report: bool = False


_DIGEST_LIST_ADAPTER = TypeAdapter(list[DigestConfig])


def get_web_config(config: PortfolioConfig) -> WebConfig:
    try:
        return WebConfig.model_validate(config.sections.get("web", {}))
    except ValidationError as error:
        raise to_input_error(error, "web") from None


def get_digest_configs(config: PortfolioConfig) -> list[DigestConfig]:
    try:
        recipients = _DIGEST_LIST_ADAPTER.validate_python(config.sections.get("digest", []))
    except ValidationError as error:
        raise to_input_error(error, "digest") from None
    names = [recipient.name for recipient in recipients]
    for recipient in recipients:
        location = f"{CONFIG_FILE_NAME}: digest {recipient.name!r}"
        if names.count(recipient.name) > 1:
            raise InputError(f"{location}: two digests have this name; rename one")
        for name in recipient.buildings:
            if name not in config.buildings:
                raise InputError(
                    f"{location}: no building {name!r}; {format_suggestion(name, config.buildings)}"
                )
    return recipients
