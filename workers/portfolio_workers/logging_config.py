"""The service's logs: one JSON object per line on stderr, with passwords masked."""

import logging
import re
from datetime import datetime
from typing import Any

from pythonjsonlogger.json import JsonFormatter

_PASSWORD_PATTERN = re.compile(
    r"(?<=://)([^\s:/@]*:)[^\s/]*(?=@)|(\b\w*(?:password|pwd)=)[^\s&;'\"]+", re.IGNORECASE
)


def mask_secrets(text: str) -> str:
    """Replace the passwords of URLs and connection strings in `text` with ***."""
    return _PASSWORD_PATTERN.sub(lambda match: f"{match[1] or match[2]}***", text)


class MaskingJsonFormatter(JsonFormatter):
    def process_log_record(self, log_data: dict[str, Any]) -> dict[str, Any]:
        return {
            key: value if isinstance(value, int | datetime) else mask_secrets(str(value))
            for key, value in log_data.items()
        }


def configure_logging() -> None:
    renamed_fields = {"levelname": "level", "name": "logger", "exc_info": "traceback"}
    handler = logging.StreamHandler()
    handler.setFormatter(
        MaskingJsonFormatter(["levelname", "name", "message"], rename_fields=renamed_fields, timestamp="time")
    )
    logging.basicConfig(level=logging.WARNING, handlers=[handler], force=True)
    logging.captureWarnings(True)
    logging.getLogger("distributed").handlers.clear()
    logging.getLogger("distributed").propagate = True
    for name in ("portfolio", "portfolio_workers"):
        logging.getLogger(name).setLevel(logging.INFO)


def dask_setup(_server: object) -> None:
    """The hook that Dask calls in each process that preloads this module."""
    configure_logging()
