"""Deployment settings, read from PORTFOLIO_… environment variables."""

from contextlib import suppress
from typing import Literal
from urllib.parse import parse_qsl, urlencode, urlsplit

from pydantic import Field, ValidationError, field_validator
from pydantic_settings import BaseSettings, SettingsConfigDict
lazy from fsspec import available_protocols

from portfolio.core.errors import InputError

MAX_DAYS = 36_500  # a century, which keeps date arithmetic in range
DASK_SCHEMES = ("tcp", "tls", "ws", "wss", "ucx", "inproc")


class Settings(BaseSettings):
    model_config = SettingsConfigDict(env_prefix="PORTFOLIO_", env_ignore_empty=True, frozen=True)

    # URLs may hold passwords.
    database_url: str | None = Field(None, repr=False)
    store_url: str | None = Field(None, repr=False)
    broker_url: str | None = Field(None, repr=False)
    dask_address: str | None = None
    workers: int | None = Field(None, ge=1)  # processes of a local cluster; None scales with the job
    training_device: Literal["cpu", "cuda"] = "cpu"  # read by each process that trains

    night_delay_hours: float = Field(2, ge=0, lt=24)  # after local midnight, for the day's exports to arrive
    retrain_days: int = Field(14, ge=0, le=MAX_DAYS)  # 0: never
    series_retention_days: int | None = Field(None, ge=1, le=MAX_DAYS)  # None: keep all
    tick_seconds: float = Field(30, gt=0)
    lease_seconds: float = Field(60, gt=0)

    @field_validator("store_url")
    @classmethod
    def _validate_store_url(cls, url: str | None) -> str | None:
        scheme, separator, _ = (url or "").partition("://")
        if separator and scheme not in available_protocols():
            raise ValueError("write a directory, or s3://BUCKET/PREFIX")
        return url

    @field_validator("broker_url")
    @classmethod
    def _require_certificate_check(cls, url: str | None) -> str | None:
        """Add the options that make Celery verify a rediss:// server, which by default it does not."""
        if not url or not url.lower().startswith("rediss://"):
            return url
        base_url, _, query = url.partition("?")
        options = {"ssl_cert_reqs": "required", "ssl_check_hostname": "true"} | dict(parse_qsl(query))
        if options["ssl_cert_reqs"] in ("none", "CERT_NONE"):
            options["ssl_check_hostname"] = "false"
        elif options["ssl_cert_reqs"] not in ("required", "CERT_REQUIRED"):  # Celery reads a typo as "none"
            raise ValueError("ssl_cert_reqs must be `required` or `none`")
        return f"{base_url}?{urlencode(options, safe='/')}"

    @field_validator("dask_address")
    @classmethod
    def _validate_dask_address(cls, address: str | None) -> str | None:
        if not address:
            return None
        address = address if "://" in address else f"tcp://{address}"
        with suppress(ValueError):
            parts = urlsplit(address)
            if parts.scheme in DASK_SCHEMES and parts.hostname and parts.port != 0:
                return address
        raise ValueError("write it as tcp://HOST:8786")


def load_settings(**overrides: object) -> Settings:
    """Read the settings from the environment. `overrides` that are not None take precedence."""
    try:
        return Settings(**{name: value for name, value in overrides.items() if value is not None})  # type: ignore[arg-type]
    except ValidationError as error:
        first_error = error.errors()[0]
        message = first_error["msg"].removeprefix("Value error, ")
        raise InputError(f"PORTFOLIO_{str(first_error['loc'][0]).upper()}: {message}") from None
