"""Summarizes the series of an export that has no mapping yet."""

import re
from contextlib import closing
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from portfolio.config.exports import DateOrder, ExportOptions
from portfolio.core.text import normalize_identifier, normalize_text
from portfolio.core.timeseries import FloatArray
from portfolio.core.units import Unit
from portfolio.ingest.load.state_codes import MAX_STATE_CODES
from portfolio.ingest.sources.column_names import split_unit
from portfolio.ingest.sources.files.discovery import InputFile
from portfolio.ingest.sources.files.layout.header_rows import VALUE_HEADER
from portfolio.ingest.sources.files.reader import read_export
from portfolio.ingest.sources.files.routing import COPY_NUMBER_PATTERN, COPY_PLACEHOLDER
from portfolio.ingest.sources.files.timestamps.abbreviations import (
    TIMEZONES_BY_ABBREVIATION,
    find_timezone_by_city,
)
from portfolio.ingest.sources.files.timestamps.dates import MONTH_NAME, AmbiguousDatesError
from portfolio.ingest.sources.series import EpochSeconds, RawSeries, SourceContents
from portfolio.ingest.sources.spool import Spool

MAX_KEPT_SAMPLES = 5000  # of each series, to bound the memory that a large portfolio needs
MAX_HELD_STEPS = 3  # for which a measurement stays valid
MIN_DUPLICATE_RATIO, MIN_IN_RANGE_RATIO = 0.8, 0.999
MIN_STATE_RATIO = 0.9  # of values at a code; a logger that averages puts the rest between the codes


@dataclass(frozen=True, eq=False)
class SeriesSummary:
    """The part of a series that drafting needs."""

    file: InputFile
    column: str
    labels: tuple[str, ...]
    is_named_by_file: bool  # the header is only "Value"
    unit: Unit | None
    values: FloatArray  # valid values from the whole period
    times: EpochSeconds  # of `samples`, ascending
    samples: FloatArray  # valid values from the start of the period
    timezone: str | None = None
    date_order: DateOrder | None = None
    has_ambiguous_dates: bool = False
    directory_depth: int = 0  # the number of parent directories needed to identify its machine
    has_copies: bool = False  # its file is one of several, such as X.csv and X (1).csv

    @property
    def stem(self) -> str:
        return re.sub(COPY_NUMBER_PATTERN, "", self.file.stem) if self.has_copies else self.file.stem

    @cached_property
    def name(self) -> str:
        name = mask_dates(self.stem).replace("*", "") if self.is_named_by_file else self.column
        # Niagara writes AHU-1 as AHU$2d1.
        return re.sub(r"\$([23][0-9a-f])", lambda code: chr(int(code[1], 16)), name)

    @cached_property
    def pattern(self) -> str:
        """A glob for its file, and for later exports of the same kind."""
        name = Path(re.sub(COPY_NUMBER_PATTERN, "", self.file.name) if self.has_copies else self.file.name)
        ending = COPY_PLACEHOLDER * self.has_copies + name.suffix
        path = _escape_glob("/".join([*self.file.parts[-1 - self.directory_depth : -1], name.stem]))
        if self.is_named_by_file:  # SAT_* would also match SAT_SP_2026-03
            return mask_dates(path, "[0-9]*") + ending
        return mask_period(path) + ending

    @cached_property
    def is_two_state(self) -> bool:
        """Whether the values are 0 and 1, or 1 and 2."""
        values = self.values
        return bool(len(values)) and any(
            np.mean((values >= low) & (values <= low + 1)) > MIN_IN_RANGE_RATIO
            and np.isin(values, (low, low + 1)).mean() > MIN_STATE_RATIO
            for low in (0, 1)
        )

    @cached_property
    def step(self) -> int:
        """The median interval between samples, in seconds."""
        return int(np.median(np.diff(self.times))) if len(self.times) > 1 else 0

    def resample(self, times: EpochSeconds) -> FloatArray:
        """Return the latest sample at each of `times`, or NaN. States and set points never expire."""
        if not len(self.times):
            return np.full(len(times), np.nan)
        indexes = np.searchsorted(self.times, times, "right") - 1
        is_held = len(np.unique(self.samples)) <= MAX_STATE_CODES
        is_valid = (indexes >= 0) & (times <= self.times[-1] + self.step)
        is_valid &= is_held | (times - self.times[indexes] <= MAX_HELD_STEPS * self.step)
        return np.where(is_valid, self.samples[indexes], np.nan).astype(float)

    def overlaps(self, other: SeriesSummary) -> bool:
        """Return whether the two have samples in a common period."""
        if not (len(self.times) and len(other.times)):
            return False
        return bool(max(self.times[0], other.times[0]) < min(self.times[-1], other.times[-1]))

    def duplicates(self, other: SeriesSummary) -> bool:
        """Return whether `other` is mostly within 1% of this series, where both are known and not idle."""
        others = other.resample(self.times)
        is_compared = np.isfinite(others) & ((others != 0) | (self.samples != 0))
        is_equal = np.isclose(self.samples, others, rtol=0.01)[is_compared]
        return bool(len(is_equal) and is_equal.mean() > MIN_DUPLICATE_RATIO)


def mask_dates(name: str, wildcard: str = "*") -> str:
    """Replace the dates in a file's `name` with `wildcard`."""
    return re.sub(
        r"(?<!\d)((19|20)\d\d[-_.]?[01]\d|\d\d?[-_.]\d\d?[-_.](19|20)\d\d)[\d_.T-]*(?<![_.-])", wildcard, name
    )


def mask_period(name: str) -> str:
    """Replace the dates in `name`, and a month's name at its end, with `*`."""
    return mask_dates(re.sub(rf"(?i)(?<=[-_ ])(?:{MONTH_NAME})(?:[-_ ]?\d{{2,4}})?$", "*", name))


def _escape_glob(name: str) -> str:
    return re.sub(r"[*?\[]", r"[\g<0>]", name)


def inspect_export(file: InputFile, timezone: str) -> list[SeriesSummary]:
    try:
        return _summarize_export(file, ExportOptions(), timezone)
    except AmbiguousDatesError:  # either order is enough to compare the values
        summaries = _summarize_export(file, ExportOptions(date_order="month first"), timezone)
        return [replace(summary, date_order=None, has_ambiguous_dates=True) for summary in summaries]


def _summarize_export(file: InputFile, options: ExportOptions, timezone: str) -> list[SeriesSummary]:
    with closing(Spool()) as spool:
        export = read_export(file, options, timezone, lambda _: True, spool)
        holds_one_point = any(series.is_only_series for series in export.series)
        return [
            _summarize_series(file, series, export)
            for series in export.series
            if series.chunks
            and series.name not in export.unused_text_columns
            and (series.is_only_series or not holds_one_point)
        ]


def _summarize_series(file: InputFile, series: RawSeries, export: SourceContents) -> SeriesSummary:
    times, samples = series.load_leading_samples()
    indexes = np.flatnonzero(np.isfinite(samples))
    indexes = indexes[:: 1 + len(indexes) // MAX_KEPT_SAMPLES]
    header = normalize_identifier(split_unit(series.name)[0])
    return SeriesSummary(
        file,
        series.name,
        tuple(label for label in series.labels if label != series.name),
        series.is_only_series and bool(re.fullmatch(f"{VALUE_HEADER}|column2", header)),
        series.parser.unit,
        series.subsample_values(),
        times[indexes],
        samples[indexes],
        _infer_timezone(export),
        export.date_order,
    )


def _infer_timezone(export: SourceContents) -> str | None:
    if export.timezone and export.timezone != "UTC":
        return export.timezone
    if city := re.search(r"[-+]\d\d:\d\d ([A-Z]\w+)$", export.time_example):
        return find_timezone_by_city(city[1])
    return next(
        (
            timezone
            for name, timezone in TIMEZONES_BY_ABBREVIATION.items()
            if re.search(rf"\b{name}\b", normalize_text(export.time_example))
        ),
        None,
    )
