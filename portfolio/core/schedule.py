"""Weekly hours of occupancy, as in "Mon-Fri 07:00-18:00; Sat 08:00-12:00"."""

import re

from portfolio.core.equipment import Schedule
from portfolio.core.text import normalize_text

WEEKDAYS = ("mon", "tue", "wed", "thu", "fri", "sat", "sun")
WEEKDAY_GROUPS = {"daily": "mon-sun", "weekdays": "mon-fri", "weekends": "sat-sun"}
MINUTES_PER_DAY = 24 * 60

_DAY_PATTERN = f"(?:{'|'.join(WEEKDAYS)})[a-z]*"
_DAY_RANGE_PATTERN = f"({_DAY_PATTERN})(?:-({_DAY_PATTERN}))?"
_TIME_RANGE_PATTERN = r"(\d\d?):([0-5]\d)-(\d\d?):([0-5]\d)"
_ENTRY_PATTERN = f"(?:{_DAY_RANGE_PATTERN}[ ,]+)+(?:{_TIME_RANGE_PATTERN}[ ,;]*)+"


def parse_schedule(text: str) -> Schedule:
    """Parse `text` into minutes for each weekday. A range that ends before it starts runs past midnight."""
    text = re.sub(r" ?- ?", "-", normalize_text(text))
    for group, days in WEEKDAY_GROUPS.items():
        text = text.replace(group, days)
    if not text or re.sub(_ENTRY_PATTERN, "", text):
        raise ValueError('write days and 24-hour times, as in "Mon-Fri 07:00-18:00; Sat 08:00-12:00"')
    week: list[list[tuple[int, int]]] = [[] for _ in WEEKDAYS]
    for entry in re.finditer(_ENTRY_PATTERN, text):
        for day in _parse_weekdays(entry[0]):
            for start, end in _parse_time_ranges(entry[0]):
                week[day].append((start, end if start < end else MINUTES_PER_DAY))
                if 0 < end <= start:
                    week[(day + 1) % 7].append((0, end))
    return tuple(tuple(sorted(spans)) for spans in week)


def _parse_weekdays(entry: str) -> list[int]:
    ranges = [
        (WEEKDAYS.index(a[:3]), WEEKDAYS.index((b or a)[:3]))
        for a, b in re.findall(_DAY_RANGE_PATTERN, entry)
    ]
    return [(first + n) % 7 for first, last in ranges for n in range((last - first) % 7 + 1)]


def _parse_time_ranges(entry: str) -> list[tuple[int, int]]:
    spans = [
        (int(a) * 60 + int(b), int(c) * 60 + int(d)) for a, b, c, d in re.findall(_TIME_RANGE_PATTERN, entry)
    ]
    if any(start >= MINUTES_PER_DAY or end > MINUTES_PER_DAY for start, end in spans):
        raise ValueError("hours run from 00:00 to 24:00")
    return spans
