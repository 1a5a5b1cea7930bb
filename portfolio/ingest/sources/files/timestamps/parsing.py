"""Parses timestamps into date codes (see `dates`), seconds of the day and UTC offsets."""

import re
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from portfolio.core.text import normalize_text
from portfolio.ingest.sources.batches import cast_to_text, factorize_cells
from portfolio.ingest.sources.files.timestamps.abbreviations import get_abbreviation_offsets
from portfolio.ingest.sources.files.timestamps.dates import (
    EXCEL_EPOCH,
    EXCEL_SERIAL_RANGE,
    NO_DATE,
    parse_date_code,
)
from portfolio.ingest.sources.series import DAY_SECONDS

NO_OFFSET = 2**30  # marks a timestamp in local time
MAX_TIMESTAMP_LENGTH = 100
MAX_EPOCH_DAYS = 2_000_000  # keeps a day within int32 and within `datetime`

# Shape (3, rows), indexed by these three fields.
ParsedTimestamps = NDArray[np.int32]
DATE, SECOND, OFFSET = range(3)

UTC_OFFSET = r"(?:utc|gmt)? ?(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?"
_LOCAL_SUFFIXES = (None, "uhr", "h", "hrs", "et", "ct", "mt", "pt", "local")
_HOUR = r"(?P<h>\d\d?)(?:[:.h](?P<m>[0-5]\d)(?:[:.](?P<s>[0-5]\d|60)(?:[.,:]\d+)?)?|(?= ?[ap]\.?m))"
_ZONE = (
    rf"{UTC_OFFSET}(?: ?[\[(]?[a-z][\w/ +-]*[\])]?)?|\(?(?P<zone>[a-z]{{1,5}}|[a-z]+/[a-z_/-]+)\)?(?: utc)?"
)
_TIME_OF_DAY = rf"{_HOUR} ?(?:(?P<meridiem>[ap])\.? ?m\b\.?)? ?(?:{_ZONE})?"
_TIME_ONLY = re.compile(rf"[t,_ -]*{_TIME_OF_DAY}")
_DATE_THEN_TIME = re.compile(rf"(?P<date>.{{6,}}?)[t,:_ -]+{_TIME_OF_DAY}(?P<year> \d{{4}})?")
_TIME_THEN_DATE = re.compile(rf"{_TIME_OF_DAY},? (?P<date>.{{6,}})")
_YEARLESS = re.compile(r"[^\W_]+[-/. ][^\W_]+[.,]? \d\d?:\d\d:\d\d(?: ?[ap]m)?$")
_COMPACT = re.compile(r"((?:19|20)\d{6})[t_ -]?(\d\d)(\d\d)(\d\d)?(z|[-+]\d{4})?")
_DATE_AND_TIME = r"^(?P<date>.{6,}?\D)(?P<time>\d\d?:\d\d.*)$"


def parse_utc_offset(match: re.Match[str]) -> int:
    """Return the seconds east of UTC in a `match` of `UTC_OFFSET`."""
    seconds = int(match["hours"]) * 3600 + int(match["minutes"] or 0) * 60
    return seconds if match["sign"] == "+" else -seconds


@lru_cache(maxsize=2**17)
def parse_time_of_day(text: str, timezone: str) -> tuple[int, int] | None:
    """Parse `text` as (second of the day, offset). `timezone` disambiguates abbreviations."""
    match = _TIME_ONLY.fullmatch(_normalize_timestamp(text))
    return _convert_time_match(match, timezone) if match else None


def parse_timestamp(text: str, timezone: str) -> tuple[int, int, int]:
    """Parse `text` as (date code, second of the day, offset). A date alone means midnight."""
    text = _normalize_timestamp(text)
    if compact := _COMPACT.fullmatch(text):
        date, hour, minute, second, offset = compact.groups("")
        text = f"{date} {hour}:{minute}:{second or '00'} {offset}".strip()
    if (code := parse_date_code(text)) != NO_DATE:
        return code, 0, NO_OFFSET
    if _YEARLESS.match(text):  # the hour would be read as the year
        return NO_DATE, 0, NO_OFFSET
    for pattern in (_DATE_THEN_TIME, _TIME_THEN_DATE):
        if (match := pattern.fullmatch(text)) and (time := _convert_time_match(match, timezone)):
            return parse_date_code(match["date"] + (match.groupdict().get("year") or "")), *time
    if re.fullmatch(r"\d{1,19}([.,]\d*)?(e\+?\d\d?)?", text):
        return tuple(_parse_numeric_column(np.array([float(text.replace(",", "."))]))[:, 0].tolist())
    return NO_DATE, 0, NO_OFFSET


def parse_timestamps(cells: pa.Array, timezone: str, time_cells: pa.Array | None = None) -> ParsedTimestamps:
    """Parse a column of timestamps, or a column of dates with the time of day in `time_cells`."""
    parsed = _parse_column(cells, timezone)
    if time_cells is not None:
        texts, indexes = factorize_cells(cast_to_text(time_cells))
        times = [_parse_time_cell(text, timezone) for text in texts.to_pylist()]
        parsed[SECOND:] = _to_field_arrays([time or (0, NO_OFFSET) for time in times], 2)[:, indexes]
        parsed[DATE, np.array([time is None for time in times], bool)[indexes]] = NO_DATE
    return parsed


def join_time_columns(cells: pa.Array, digit_count: int, suffixes: list[pa.Array]) -> pa.Array:
    """Insert colons into times of `digit_count` digits, and append the AM/PM and zone columns `suffixes`."""
    if digit_count:
        texts, indexes = factorize_cells(cast_to_text(cells))
        times = [_insert_colons(text.strip(), digit_count) for text in texts.to_pylist()]
        cells = pa.array(times, pa.string()).take(indexes)
    return pc.binary_join_element_wise(*map(cast_to_text, (cells, *suffixes)), " ") if suffixes else cells


def _normalize_timestamp(text: str) -> str:
    text = normalize_text(text[:MAX_TIMESTAMP_LENGTH]).lstrip("'")
    return re.sub(r"\b([ecmp])[a-z]+ ([sd])[a-z]+ time\b", r"\1\2t", text)  # Central Standard Time


def _convert_time_match(match: re.Match[str], timezone: str) -> tuple[int, int] | None:
    hour, minute, second = (int(match[group] or 0) for group in "hms")
    if match["meridiem"] and hour <= 12:
        hour = hour % 12 + 12 * (match["meridiem"] == "p")
    if hour > 24:
        return None
    seconds = hour * 3600 + minute * 60 + second
    if match["sign"]:
        return seconds, parse_utc_offset(match)
    if match["zone"] in (*_LOCAL_SUFFIXES, timezone.lower()):
        return seconds, NO_OFFSET
    hours = get_abbreviation_offsets(timezone).get(match["zone"])
    return None if hours is None else (seconds, int(hours * 3600))


def _insert_colons(text: str, digit_count: int) -> str:
    if not text.isdigit() or len(text) > digit_count:
        return text
    text = text.zfill(digit_count).ljust(6, "0")
    return f"{text[:2]}:{text[2:4]}:{text[4:]}"


def _parse_time_cell(text: str, timezone: str) -> tuple[int, int] | None:
    if re.fullmatch(r"0|1(\.0)?|0[.,]\d+(e-?\d+)?", text.strip()):  # Excel's fraction of a day
        return round(float(text.replace(",", ".")) * DAY_SECONDS), NO_OFFSET
    code, second, offset = parse_timestamp(text, timezone)
    return parse_time_of_day(text, timezone) or (None if code == NO_DATE else (second, offset))


def _to_field_arrays(rows: list, field_count: int) -> ParsedTimestamps:
    return np.array(rows, np.int32).reshape(-1, field_count).T


def _parse_column(cells: pa.Array, timezone: str) -> ParsedTimestamps:
    if pa.types.is_timestamp(cells.type):
        return _parse_typed_column(cells)
    cells = cast_to_text(cells)
    first = cells[0].as_py() if len(cells) else ""
    try:
        if re.match(r"\d{4}-\d\d-\d\d", first):
            has_offset = re.search(r":\d\d[\d.]*[-+Z]", first)
            cells[:1].cast(arrow_type := pa.timestamp("us", "UTC" if has_offset else None))  # fail early
            return _parse_typed_column(cells.cast(arrow_type))
        if (
            re.fullmatch(r"[\d.eE+]+", first)
            and not _COMPACT.fullmatch(first)
            and len(first) != len("yyyymmdd")
        ):
            return _parse_numeric_column(cells.cast(pa.float64()).to_numpy())
    except pa.ArrowInvalid:
        pass  # not every cell is in the format of the first
    return _parse_text_column(cells, timezone)


def _parse_typed_column(cells: pa.Array) -> ParsedTimestamps:
    ticks_per_second = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}[cells.type.unit]
    seconds = cells.cast(pa.int64()).fill_null(0).to_numpy() // ticks_per_second
    parsed = _split_epoch_seconds(seconds, NO_OFFSET if cells.type.tz is None else 0)
    if cells.null_count:
        parsed[DATE, cells.is_null().to_numpy(zero_copy_only=False)] = NO_DATE
    return parsed


def _split_epoch_seconds(seconds: NDArray[np.int64], offset: int | NDArray) -> ParsedTimestamps:
    parsed = np.empty((3, len(seconds)), np.int32)
    days = seconds // DAY_SECONDS
    parsed[DATE] = days.clip(0, MAX_EPOCH_DAYS)
    parsed[SECOND] = seconds - days * DAY_SECONDS
    parsed[OFFSET] = offset
    return parsed


def _parse_numeric_column(numbers: NDArray[np.float64]) -> ParsedTimestamps:
    """Parse Excel serial days, or Unix time in seconds, milliseconds, microseconds or nanoseconds."""
    is_serial = (numbers > EXCEL_SERIAL_RANGE[0]) & (numbers < EXCEL_SERIAL_RANGE[1])
    is_valid = is_serial | (numbers == 0) | (numbers > 1e8) & (numbers < 1e19)
    numbers = np.where(is_valid, numbers, 0)
    ticks_per_second = 1000.0 ** np.digitize(numbers, [1e11, 1e14, 1e17])
    unix_seconds = np.floor(numbers / ticks_per_second + 1e-5)  # the addend absorbs rounding error
    seconds = np.where(is_serial, np.round((numbers + EXCEL_EPOCH) * DAY_SECONDS), unix_seconds)
    parsed = _split_epoch_seconds(seconds.astype(np.int64), np.where(is_serial, NO_OFFSET, 0))
    parsed[DATE, ~is_valid] = NO_DATE
    return parsed


def _parse_text_column(cells: pa.Array, timezone: str) -> ParsedTimestamps:
    """Split each cell into a date and a time, so that each distinct date or time is parsed only once."""
    parts = pc.extract_regex(cells, _DATE_AND_TIME)
    dates, date_indexes = factorize_cells(pc.struct_field(parts, "date").fill_null(""))
    times, time_indexes = factorize_cells(pc.struct_field(parts, "time").fill_null(""))
    parsed_times = [parse_time_of_day(text, timezone) or (-1, 0) for text in times.to_pylist()]
    parsed = np.empty((3, len(cells)), np.int32)
    parsed[DATE] = np.array([parse_date_code(text) for text in dates.to_pylist()], np.int32)[date_indexes]
    parsed[SECOND:] = _to_field_arrays(parsed_times, 2)[:, time_indexes]
    unparsed = np.flatnonzero((parsed[DATE] == NO_DATE) | (parsed[SECOND] < 0))
    texts, indexes = factorize_cells(cells.take(unparsed))
    whole_cells = [parse_timestamp(text, timezone) for text in texts.to_pylist()]
    parsed[:, unparsed] = _to_field_arrays(whole_cells, 3)[:, indexes]
    return parsed
