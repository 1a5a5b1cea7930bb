"""Converts local clock times to epoch seconds, and finds dates written by a wrong clock."""

from collections import Counter
from datetime import date, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray

from portfolio.core.errors import InputError
from portfolio.core.timeseries import BoolArray
from portfolio.ingest.sources.files.timestamps.dates import EPOCH
from portfolio.ingest.sources.files.timestamps.header_timezones import format_fixed_timezone
from portfolio.ingest.sources.series import DAY_SECONDS, EpochSeconds

QUARTER_HOUR_SECONDS = 900  # every clock change falls on a quarter hour
MIN_EPOCH_DAY = (date(1981, 1, 1) - EPOCH).days  # a clock that was reset starts in 1970 or 1980
MAX_EPOCH_DAY = (date(2190, 1, 1) - EPOCH).days
OUTLIER_GAP_DAYS, FUTURE_GAP_DAYS = 2 * 365, 2
MAX_OUTLIER_RATIO = 0.01
YEAR_SHIFT_DAYS = 240  # starts the year in May, when neither hemisphere ends daylight saving time


def localize_times(
    local_times: EpochSeconds, timezone: str
) -> tuple[EpochSeconds, NDArray[np.intp], EpochSeconds]:
    """Convert `local_times`, in seconds since 1970 on the clocks of `timezone`, to UTC.

    Returns the epoch seconds, taking the first occurrence of a repeated time; the indexes of the repeated
    times; and for each, the seconds until its second occurrence. Raises InputError for a skipped time.
    """
    days = local_times // DAY_SECONDS
    first_day = int(days.min())
    days -= first_day
    midnights = (first_day - 1 + np.arange(days.max() + 4)) * DAY_SECONDS
    midnight_offsets = _get_utc_offsets(midnights, timezone, fold=0)
    offsets = midnight_offsets[days]
    near_change = np.flatnonzero((midnight_offsets[:-3] != midnight_offsets[3:])[days])
    quarters, indexes = np.unique(local_times[near_change] // QUARTER_HOUR_SECONDS, return_inverse=True)
    quarters *= QUARTER_HOUR_SECONDS
    offsets[near_change] = _get_utc_offsets(quarters, timezone, fold=0)[indexes]
    shifts = offsets[near_change] - _get_utc_offsets(quarters, timezone, fold=1)[indexes]
    if (shifts < 0).any():
        raise _build_nonexistent_time_error(int(local_times[near_change[shifts < 0][0]]), timezone)
    return local_times - offsets, near_change[shifts > 0], shifts[shifts > 0]


def infer_dst_fold(times: EpochSeconds) -> BoolArray:
    """Return which `times` of repeated autumn hours, given in logging order, are second occurrences."""
    is_second = np.zeros(len(times), bool)
    years = (times + YEAR_SHIFT_DAYS * DAY_SECONDS) // int(365.25 * DAY_SECONDS)
    for rows in (np.flatnonzero(years == year) for year in np.unique(years)):
        backward_steps = np.flatnonzero(np.diff(times[rows]) < 0)
        if len(backward_steps) == 1:
            is_second[rows[backward_steps[0] + 1 :]] = True
            continue
        occurrences: Counter[int] = Counter()
        for row in rows:
            is_second[row] = occurrences[times[row]] % 2
            occurrences[times[row]] += 1
    return is_second


def find_outlier_dates(rows_by_day: Counter[int]) -> set[int]:
    """Return the impossible days, and those of a few rows in the future or years away from the others."""
    today = (date.today() - EPOCH).days
    days = np.array(sorted(day for day in rows_by_day if MIN_EPOCH_DAY <= day < MAX_EPOCH_DAY), int)
    gaps = np.diff(days)
    is_break = (gaps > OUTLIER_GAP_DAYS) | (gaps > FUTURE_GAP_DAYS) & (days[1:] > today + FUTURE_GAP_DAYS)
    max_outlier_rows = max(MAX_OUTLIER_RATIO * rows_by_day.total(), 1)
    outliers = set(rows_by_day)
    for group in (part.tolist() for part in np.split(days, np.flatnonzero(is_break) + 1)):
        is_isolated = sum(rows_by_day[day] for day in group) <= max_outlier_rows < rows_by_day.total() - 1
        if group and not is_isolated and group[0] <= today + OUTLIER_GAP_DAYS:
            outliers.difference_update(group)
    return outliers


def _to_naive_datetime(seconds: int) -> datetime:
    return datetime(1970, 1, 1) + timedelta(seconds=seconds)


def _get_utc_offsets(local_times: EpochSeconds, timezone: str, fold: int) -> EpochSeconds:
    zone = ZoneInfo(timezone)
    offsets = (zone.utcoffset(_to_naive_datetime(time).replace(fold=fold)) for time in local_times.tolist())
    return np.fromiter(((offset or timedelta()).total_seconds() for offset in offsets), np.int64)


def _build_nonexistent_time_error(local_time: int, timezone: str) -> InputError:
    standard_offset = int(_get_utc_offsets(np.array([local_time]), timezone, fold=0)[0])
    fixed = format_fixed_timezone(standard_offset) or "a zone without it"
    return InputError(
        f"{_to_naive_datetime(local_time):%Y-%m-%d %H:%M} does not exist in {timezone}, so the logger "
        f'ignores daylight saving; set exports.timezone = "{fixed}" for this equipment, or the timezone of '
        "its building"
    )
