"""Durations as users write them in portfolio.toml."""

import re

_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86400}
_DURATION_PATTERN = re.compile(
    r"\s*(\d{1,9}(?:\.\d+)?)\s*(s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?)\s*", re.IGNORECASE
)


def parse_duration(text: object) -> int:
    """Parse a number and a unit, such as "90min" or "1.5 hours", into seconds."""
    match = _DURATION_PATTERN.fullmatch(str(text))
    if not match:
        raise ValueError(f'{text!r} is not a duration; write a number and a unit, such as "30min" or "2h"')
    return round(float(match[1]) * _SECONDS_PER_UNIT[match[2][0].lower()])
