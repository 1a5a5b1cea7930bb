"""A series that is mapped to a point: before validation, and after it with its unit and logging mode."""

from dataclasses import dataclass
from functools import cached_property
from statistics import median_low

import numpy as np

from portfolio.config.exports import PointConfig
from portfolio.core.equipment import Point
from portfolio.core.timeseries import FloatArray
from portfolio.core.units import Unit
from portfolio.ingest.load import logging_modes
from portfolio.ingest.report import SourceReport
from portfolio.ingest.sources.matching import EquipmentMatch
from portfolio.ingest.sources.series import RawSeries, SourceContents

DEFAULT_STEP = 300  # for a machine whose first files hold only commands logged on change
MIN_INTERVAL_SAMPLES = 10  # with fewer, an empty cell cannot be told from slower logging
MIN_IRREGULAR_SAMPLES = 20


@dataclass(eq=False)
class MappedSeries:
    match: EquipmentMatch
    name: str  # of the point
    raw: RawSeries
    source: SourceReport
    contents: SourceContents
    timezone: str  # of the source's local times

    @property
    def point(self) -> Point:
        return self.match.machine.points[self.name]

    @property
    def config(self) -> PointConfig:
        return self.match.points[self.name]

    @cached_property
    def values(self) -> FloatArray:
        """A subsample of the valid raw values."""
        return self.raw.subsample_values()

    def compute_fingerprint(self) -> str:
        """Return a string that changes with the point's mapping. It is stored in cubes."""
        keys = {"column", "file", "units", "states"} | (
            {"signal_range"} if self.config.signal_range else set()
        )
        return f"{self.config.model_dump_json(include=keys)} {self.timezone} {sorted(self.match.aliases)}"


@dataclass(frozen=True)
class PointSeries:
    name: str  # of the point
    raw: RawSeries
    unit: Unit | None
    is_clipped: bool  # to 0% and 100%, since a signal may go beyond its `signal_range`
    fingerprint: str
    sample_count: int  # of the leading samples from which the fields below are inferred
    interval: int | None  # seconds
    is_sensor: bool
    is_on_change: bool | None  # None if the samples of a sensor leave it undecided
    is_irregular: bool  # a sensor that is logged neither on change nor at a fixed interval

    def convert_values(self, raw_values: FloatArray) -> FloatArray:
        """Convert `raw_values` to stored units. Empty and invalid samples stay as they are."""
        unit = self.unit
        if unit is None or ((unit.scale, unit.offset) == (1, 0) and not self.is_clipped):
            return raw_values
        # Shifting first maps 32 °F to exactly 0 °C, and dividing maps 100% to exactly 1.
        values = (raw_values + np.float32(unit.offset / unit.scale)) / np.float32(1 / unit.scale)
        if self.is_clipped or unit.scale < 0:
            values = values.clip(0, 1) + 0  # the addition turns -0.0 into 0.0
            return np.where(np.isfinite(raw_values), values, raw_values)
        return values


def build_point_series(series: MappedSeries, unit: Unit | None) -> PointSeries:
    """Infer how a validated `series` was logged."""
    raw, point, is_on_change = series.raw, series.point, series.config.on_change
    times, values = raw.load_leading_samples()
    is_sensor, is_irregular = point.role == "sensor", False
    if is_on_change is None and is_sensor:
        is_on_change = logging_modes.is_sensor_logged_on_change(times, values)
        is_irregular = len(times) >= MIN_IRREGULAR_SAMPLES and not logging_modes.is_polled(times)
    elif is_on_change is None:
        fill_ratio = raw.compute_fill_ratio()
        # A set point with rows of its own, even regular ones, does not change between them.
        is_on_change = (point.role == "setpoint" and fill_ratio is None) or logging_modes.is_logged_on_change(
            times, values, fill_ratio, point.quantity == "state"
        )
    row_times = times if len(times) >= MIN_INTERVAL_SAMPLES else np.unique(raw.chunks[0][0].load())
    return PointSeries(
        name=series.name,
        raw=raw,
        unit=unit,
        is_clipped=bool(series.config.signal_range),
        fingerprint=series.compute_fingerprint(),
        sample_count=len(times),
        interval=logging_modes.estimate_interval(row_times),
        is_sensor=is_sensor,
        is_on_change=is_on_change,
        is_irregular=is_irregular,
    )


def choose_step(series: list[PointSeries]) -> int:
    """Return the interval of the polled sensors; else of the other polled points; else of any sensors."""
    for is_sensor, is_on_change in ((True, False), (False, False), (True, True)):
        group = (s for s in series if (s.is_sensor, bool(s.is_on_change)) == (is_sensor, is_on_change))
        if intervals := [item.interval for item in group if item.interval]:
            return median_low(intervals)
    return DEFAULT_STEP
