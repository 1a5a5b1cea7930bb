"""The time zone that a file states in its titles, in the header of its time column or in its cells."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np

from portfolio.core.errors import InputError
from portfolio.core.text import normalize_text
from portfolio.ingest.sources.files.timestamps.abbreviations import (
    find_timezone_by_abbreviation,
    find_timezone_by_city,
    find_timezone_by_name,
    get_abbreviation_offsets,
    get_standard_offset,
)
from portfolio.ingest.sources.files.timestamps.parsing import UTC_OFFSET, parse_utc_offset
from portfolio.ingest.sources.series import DAY_SECONDS, EpochSeconds

_AMERICAN_REGION = r"(?<![a-z])(?=eastern|central(?! eu)|mountain|pacific)([ecmp])[a-z]+"
_LOCAL_NAME = r"\W*$|.*\b(local|site|building|station|browser|default)\b"
# In brackets or after a word in lower case, capitals that end in T are a zone's abbreviation.
_ZONE_LIKE = (
    r"(?:[(\[]|[a-z][ _]+)(?!START|FIRST|LAST|TEXT|DST)([A-Z]{2,4}T)\W*$"
    r"|([A-Z][\w.]* (?i:standard|daylight|summer) (?i:time))"
)


@dataclass(frozen=True)
class HeaderUtcOffset:
    """The offset that a header gives to its column's timestamps."""

    seconds: int
    abbreviation: str = ""
    timezone: str | None = None  # whose clocks use `abbreviation` for part of the year

    def check_season(self, chunks: Iterable[EpochSeconds]) -> None:
        """Refuse times from the other season: in July, EST may mean UTC-5 or the local clock."""
        if not self.timezone:
            return
        for times in (chunk[chunk > 0] for chunk in chunks):
            endpoints = [times.min(), times.max()] if len(times) else []
            for time in (*endpoints, *times[np.flatnonzero(np.diff(times // DAY_SECONDS))]):
                local = datetime.fromtimestamp(int(time), ZoneInfo(self.timezone))
                if local.utcoffset() != timedelta(seconds=self.seconds):
                    fixed = format_fixed_timezone(self.seconds)
                    raise InputError(
                        f"the header says {self.abbreviation}, but clocks were on {local:%Z} on "
                        f'{local:%Y-%m-%d}; set exports.timezone = "{self.timezone}" if the logger follows '
                        f"daylight saving time, or else {f'"{fixed}"' if fixed else 'a fixed zone'}"
                    )


def format_fixed_timezone(offset_seconds: float) -> str | None:
    """Return the name of the zone with a fixed offset. There is none for a fraction of an hour."""
    return f"Etc/GMT{-int(offset_seconds) // 3600:+d}" if offset_seconds % 3600 == 0 else None


def parse_header_timezone(header: str, timezone: str) -> str | None:
    """Return the zone of a `header` that names a region: "Time (ET)", "Time (EST/EDT)" or "Time (Oslo)"."""
    text = _abbreviate_zone_names(header)
    pair = re.search(r"(?<![a-z])([a-z]{3,4}) ?/ ?([a-z]{3,4})\W*$", text)
    if pair and pair[1] in get_abbreviation_offsets(timezone):
        return find_timezone_by_abbreviation(pair[2], timezone)
    american = re.search(r"[(\[ _]([ecmp])t\W*$", text) or re.search(rf"{_AMERICAN_REGION}( time|\W*$)", text)
    if american:  # other continents have an Eastern Time of their own
        is_elsewhere = timezone.startswith(("Australia", "Europe", "Africa", "Asia"))
        return None if is_elsewhere else find_timezone_by_abbreviation(f"{american[1]}st", timezone)
    name = re.search(r"[(\[]([^()\[\]]{4,})[)\]]$", text)
    return (find_timezone_by_name(name[1]) or find_timezone_by_city(name[1])) if name else None


def parse_title_timezone(title: str, timezone: str) -> str | None:
    """Return the zone of a `title` such as "Time zone: EST", which Windows writes in summer too.

    Raises InputError for a zone that is not recognized.
    """
    match = re.fullmatch(r"\W*time ?zone\W+(.+?)\W*", _abbreviate_zone_names(title))
    if not match or re.match(_LOCAL_NAME, name := match[1]):
        return None
    if found := find_timezone_by_name(name) or parse_header_timezone(f" ({name})", timezone):
        return found
    if (hours := get_abbreviation_offsets(timezone).get(name)) is not None:
        found = find_timezone_by_abbreviation(name, timezone) or format_fixed_timezone(hours * 3600)
    elif offset := re.match(rf"{UTC_OFFSET}(?P<cities>.*)", name):
        # After "(UTC+01:00)", Windows lists the cities of a zone that has this offset in winter.
        seconds = parse_utc_offset(offset)
        fixed = None if offset["cities"] else format_fixed_timezone(seconds)
        found = fixed or (timezone if seconds == get_standard_offset(timezone) * 3600 else None)
    if not found:
        raise _build_unknown_zone_error(title)
    return found


def parse_header_offset(headers: list[str], timezone: str) -> HeaderUtcOffset | None:
    """Return the offset stated by the `headers` of the time columns, as in "Time, GMT-07:00" or "Time (EST)".

    Raises InputError for a zone that is not recognized.
    """
    text = normalize_text(" ".join(headers))
    if match := re.search(rf"(?:(?=utc|gmt)|[(\[]){UTC_OFFSET}", text):
        return HeaderUtcOffset(parse_utc_offset(match))
    if "utc" in text or ("gmt" in text and "bst" not in text):
        return HeaderUtcOffset(0)
    offsets = get_abbreviation_offsets(timezone)
    for header in (header for header in headers if not parse_header_timezone(header, timezone)):
        last_word = re.search(r"(?<![a-z])([a-z]+)[)\]]?$", _abbreviate_zone_names(header))
        if last_word and (name := last_word[1]) in offsets:
            region = find_timezone_by_abbreviation(name, timezone)
            return HeaderUtcOffset(int(offsets[name] * 3600), name.upper(), region)
        if re.search(_ZONE_LIKE, header):
            raise _build_unknown_zone_error(header)
    return None


def _abbreviate_zone_names(text: str) -> str:
    """Normalize `text`, and shorten names such as "Eastern Standard Time" to "est"."""
    text = re.sub("local standard time", "lst", normalize_text(text))
    return re.sub(rf"{_AMERICAN_REGION} (?=standard|daylight)([sd])[a-z]+( time)?", r"\1\2t", text)


def _build_unknown_zone_error(text: str) -> InputError:
    return InputError(
        f"the time zone in {text!r:.60} is unknown or ambiguous; set exports.timezone to the zone of the "
        'timestamps, such as "Asia/Kolkata"'
    )
