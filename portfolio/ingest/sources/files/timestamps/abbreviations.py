"""Time zone abbreviations and names, and their meaning at a given building."""

import re
from datetime import datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

lazy from tzlocal.windows_tz import win_tz

from portfolio.config.tables import get_timezones
from portfolio.core.text import normalize_text

_ABBREVIATIONS_BY_OFFSET = {
    -10: "hst",
    -9: "akst",
    -8: "akdt",
    -7: "mst pdt",
    -6: "mdt",
    -5: "est cdt",
    -4: "edt",
    -3.5: "nst",
    -3: "adt brt",
    -2.5: "ndt",
    0: "z zulu utc gmt wet",
    1: "west cet mez wat",
    2: "cest mesz eet sast cat",
    3: "eest msk eat trt idt",
    5: "pkt",
    7: "ict wib",
    8: "sgt hkt myt pht awst",
    9: "jst kst",
    9.5: "acst",
    10: "aest",
    10.5: "acdt",
    11: "aedt",
    12: "nzst",
    13: "nzdt",
}
# Abbreviations with several meanings, as hours east of UTC. The building's zone decides between them.
_AMBIGUOUS_OFFSETS = {
    "cst": (-6, 8),
    "pst": (-8, 8),
    "bst": (1, 6),
    "ast": (-4, 3),
    "ist": (5.5, 2, 1),
    "gst": (4, -2),
}
_DEFAULT_OFFSETS = {"cst": -6, "pst": -8, "bst": 1}  # for a building that is near none of the meanings
MAX_NEARBY_HOURS = 2.5

TIMEZONES_BY_ABBREVIATION = {
    "e[sd]t": "America/New_York",
    "c[sd]t": "America/Chicago",
    "m[sd]t": "America/Denver",
    "p[sd]t": "America/Los_Angeles",
    "bst": "Europe/London",
    "ces?t": "Europe/Berlin",
    "ae[sd]t": "Australia/Sydney",
    "mes?z": "Europe/Berlin",
    "wes?t": "Europe/Lisbon",
    "ees?t": "Europe/Athens",
    "a[sd]t": "America/Halifax",
    "n[sd]t": "America/St_Johns",
    "ak[sd]t": "America/Anchorage",
    "ac[sd]t": "Australia/Adelaide",
    "nz[sd]t": "Pacific/Auckland",
}


@cache
def get_own_offsets(timezone: str) -> dict[str, float]:
    """Return the winter and summer abbreviations of `timezone`, with their offsets in hours."""
    year = datetime.now().year
    days = [datetime(year, month, 15, tzinfo=ZoneInfo(timezone)) for month in (1, 7)]
    return {str(day.tzname()).lower(): (day.utcoffset() or timedelta()) / timedelta(hours=1) for day in days}


def get_standard_offset(timezone: str) -> float:
    """Return the offset of `timezone` outside daylight saving time, in hours."""
    return min(get_own_offsets(timezone).values())


@cache
def get_abbreviation_offsets(timezone: str) -> dict[str, float]:
    """Return the offset in hours of each abbreviation that is unambiguous for a building in `timezone`."""
    standard = get_standard_offset(timezone)
    offsets = {name: hours for hours, names in _ABBREVIATIONS_BY_OFFSET.items() for name in names.split()}
    offsets |= _DEFAULT_OFFSETS | {"lst": standard}  # local standard time
    for name, candidates in _AMBIGUOUS_OFFSETS.items():
        if len(nearby := [hours for hours in candidates if abs(hours - standard) <= MAX_NEARBY_HOURS]) == 1:
            offsets[name] = nearby[0]
    return offsets | get_own_offsets(timezone)


def find_timezone_by_abbreviation(name: str, timezone: str) -> str | None:
    """Return the zone whose clocks use the abbreviation `name`, preferring the building's `timezone`."""
    own_offsets, offset = get_own_offsets(timezone), get_abbreviation_offsets(timezone).get(name)
    if name in own_offsets or set(own_offsets.values()) == {offset}:
        return timezone
    regions = (region for pattern, region in TIMEZONES_BY_ABBREVIATION.items() if re.fullmatch(pattern, name))
    return next((region for region in regions if offset in get_own_offsets(region).values()), None)


@cache
def find_timezone_by_city(city: str) -> str | None:
    """Return the zone named after `city`, as Haystack names zones."""
    suffix = "/" + normalize_text(city).replace(" ", "_")
    return min((zone for key, zone in get_timezones().items() if key.endswith(suffix)), default=None)


def find_timezone_by_name(name: str) -> str | None:
    """Return the zone with the IANA or Windows `name`, such as `Europe/Oslo` or `India Standard Time`."""
    key = normalize_text(name)
    if key.endswith("standard time"):
        key = next((zone.lower() for title, zone in win_tz.items() if title.lower() == key), "")
    return get_timezones().get(key) if "/" in key or key == "utc" else None
