"""Resamples one machine's series onto its time grid, a window of days at a time."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from portfolio.core.equipment import Equipment
from portfolio.core.errors import InputError
from portfolio.core.timeseries import FloatArray, Trend, find_true_runs
from portfolio.ingest.load.logging_modes import MAX_POLL_INTERVAL_SECONDS
from portfolio.ingest.load.point_series import PointSeries
from portfolio.ingest.load.point_state import PointState, Span
from portfolio.ingest.load.resampling import GridIndex
from portfolio.ingest.report import EquipmentReport
from portfolio.ingest.sources.series import DAY_SECONDS, EpochSeconds, TimeChunk
from portfolio.storage.telemetry.cube import Cube, CubePatch
from portfolio.storage.telemetry.forward_fill import INVALID_SAMPLE

MAX_WINDOW_VALUES = 2**22  # rows or bins, times points
MAX_WINDOW_GAP_DAYS = 30
MARGIN_SECONDS = DAY_SECONDS  # read on both sides of a window, so that its ends are treated like its middle

RowIndexer = np.ndarray | slice


def build_patches(
    machine: Equipment, series: list[PointSeries], cube: Cube | None, report: EquipmentReport
) -> Iterator[CubePatch]:
    """Yield the patches that add `series` to `cube`, and update `report` and the cube's manifest.

    `cube` is None in a dry run for a machine that has no cube yet.
    """
    series_by_point = defaultdict(list)
    for item in series:
        series_by_point[item.name].append(item)
    mergers = [PointMerger(machine, items, cube, report) for items in series_by_point.values()]
    _configure_on_change_sensors(machine, mergers, cube)
    report.on_change_points = [m.name for m in mergers if m.is_held or m.state.is_on_change_sensor]
    for window in _plan_windows(series, len(mergers), report.step):
        if patch := _build_patch(mergers, window, report):
            yield patch
    for merger in mergers:
        for span in merger.spans:
            merger.state.mark_current(span)
        if cube:
            cube.manifest.notes[merger.name] = merger.state.model_dump(mode="json")


@dataclass
class MergeWindow:
    """Whole UTC days from `start` to `end`. Bin indexes count from `origin`, one margin before `start`."""

    start: int
    end: int
    step: int
    _cached: tuple[list[TimeChunk], list[RowIndexer], GridIndex] | None = None

    @property
    def origin(self) -> int:
        return self.start - MARGIN_SECONDS

    @property
    def inner_bins(self) -> slice:
        return slice(MARGIN_SECONDS // self.step, (self.end - self.origin) // self.step)

    def allocate_values(self, point_count: int) -> FloatArray:
        bin_count = (self.end + MARGIN_SECONDS - self.origin) // self.step
        return np.full((point_count, bin_count), np.nan, np.float32)

    def overlaps(self, chunk: TimeChunk) -> bool:
        return (
            bool(chunk.rows_by_day) and chunk.first < self.end + MARGIN_SECONDS and chunk.last >= self.origin
        )

    def index_chunks(self, chunks: list[TimeChunk]) -> tuple[list[RowIndexer], GridIndex]:
        """Return each chunk's rows in the window, and their bins. The next point usually reuses both."""
        if self._cached is None or self._cached[0] != chunks:
            rows, times = zip(*(self._select_rows(chunk.load()) for chunk in chunks), strict=True)
            self._cached = chunks, list(rows), GridIndex(np.concatenate(times), self.origin, self.step)
        return self._cached[1:]

    def _select_rows(self, times: EpochSeconds) -> tuple[RowIndexer, EpochSeconds]:
        rows = _to_indexer(np.flatnonzero((times >= self.origin) & (times < self.end + MARGIN_SECONDS)))
        return rows, times[rows]


class PointMerger:
    """Resamples all the series of one point."""

    def __init__(
        self, machine: Equipment, series: list[PointSeries], cube: Cube | None, report: EquipmentReport
    ) -> None:
        self.series, self.cube, self.report, self.step = series, cube, report, report.step
        self.longest = max(series, key=lambda item: item.sample_count)  # it decides the logging mode
        self.name, self.point = self.longest.name, machine.points[self.longest.name]
        self.state = PointState.model_validate(cube.manifest.notes.get(self.name, {}) if cube else {})
        self.state.set_mapping(self.longest.fingerprint)
        # A held value lasts until the next row or an outage. Other values last at most `max_hold_seconds`.
        self.is_held = bool(self.longest.is_on_change) and not self.longest.is_sensor
        self.max_hold_seconds = MAX_POLL_INTERVAL_SECONDS if self.longest.is_irregular else 0
        if self.point.quantity == "other" and not self.point.units:
            quantities = {item.unit.quantity if item.unit else "other" for item in series}
            if len(quantities | {self.state.quantity} - {None}) > 1:
                raise InputError(
                    f"only some files give units for {self.name} of {machine.id}; add `units` to it"
                )
            self.state.quantity = quantities.pop()

    @property
    def spans(self) -> list[Span]:
        """The period of each series, extended to whole bins."""
        spans = (item.raw.span for item in self.series)
        return [(first - first % self.step, last - last % self.step + self.step) for first, last in spans]

    def resample_window(self, window: MergeWindow, out: FloatArray) -> FloatArray | None:
        """Write the point's value for each bin to `out`, and return its forward-fill values if it has any."""
        if not (samples := self._load_samples(window)):
            return None
        grid, row_values = self._add_edge_samples(*samples)
        values, conflicts = grid.deduplicate_values(row_values)
        self.report.duplicate_count += int(
            np.count_nonzero((conflicts >= window.start) & (conflicts < window.end))
        )
        if self.point.quantity == "state":
            values = np.where(values == INVALID_SAMPLE, values, values >= 0.5)
        out[_to_indexer(grid.bins)] = self._aggregate_bins(grid, values)
        invalid_bins = grid.bins[np.isnan(out[grid.bins])] if values.max() == INVALID_SAMPLE else slice(0)
        self._update_edges(window, grid, values, out)
        if not len(held := self._find_held_bins(grid)):
            return None
        carry = window.allocate_values(1)[0]
        carry[invalid_bins], carry[grid.bins[held]] = INVALID_SAMPLE, values[grid.last_per_bin[held]]
        return carry

    def _load_samples(self, window: MergeWindow) -> tuple[GridIndex, FloatArray] | None:
        """Load the non-empty cells in `window`, in the order read and in stored units."""
        parts = [(c, load, item) for item in self.series for c, load in item.raw.chunks if window.overlaps(c)]
        if not parts:
            return None
        row_indexers, grid = window.index_chunks([chunk for chunk, *_ in parts])
        pairs = zip(parts, row_indexers, strict=True)
        values = np.concatenate([item.convert_values(load()[rows]) for (_, load, item), rows in pairs])
        if np.isnan(values.max(initial=0)):
            is_filled = ~np.isnan(values)
            grid, values = GridIndex(grid.row_times[is_filled], grid.start, self.step), values[is_filled]
        return (grid, values) if len(values) else None

    def _add_edge_samples(self, grid: GridIndex, values: FloatArray) -> tuple[GridIndex, FloatArray]:
        """Add the samples that earlier files had in the same bins, so that each mean covers them all."""
        if not self.state.edges:
            return grid, values
        times = np.array(list(self.state.edges))
        is_shared = np.isin((times - grid.start) // self.step, grid.bins) & ~np.isin(times, grid.times)
        edge_values = np.array(list(self.state.edges.values()), np.float32)[is_shared]
        row_times = np.append(times[is_shared], grid.row_times)
        return GridIndex(row_times, grid.start, self.step), np.append(edge_values, values)

    def _aggregate_bins(self, grid: GridIndex, values: FloatArray) -> FloatArray:
        """Return each bin's mean. For a state, return the majority, or the last if logged on change."""
        if self.point.quantity != "state":
            return grid.compute_means(values)
        if self.is_held:
            return np.where(values == INVALID_SAMPLE, np.nan, values)[grid.last_per_bin]
        return np.floor(grid.compute_means(values) + 0.5)

    def _find_held_bins(self, grid: GridIndex) -> np.ndarray:
        """Return the indexes in `grid.bins` whose last value is forward-filled."""
        if self.is_held:
            return np.arange(len(grid.bins))
        return (
            grid.find_bins_before_gap(self.max_hold_seconds)
            if self.max_hold_seconds
            else grid.before_regular_gap
        )

    def _update_edges(
        self, window: MergeWindow, grid: GridIndex, values: FloatArray, out: FloatArray
    ) -> None:
        """Keep the samples of a bin in which a file starts or ends, unless the whole bin is stored."""
        edge_bins = {time - time % self.step for time in self.state.edges}
        intervals = {
            time - time % self.step: 0 if self.is_held else item.interval or 0
            for item in self.series
            for time in item.raw.span
        }
        for start in sorted(
            time for time in intervals.keys() | edge_bins if window.start <= time < window.end
        ):
            rows = slice(*np.searchsorted(grid.times, [start, start + self.step]))
            pairs = zip(grid.times[rows].tolist(), values[rows].tolist(), strict=True)
            samples = {time: value for time, value in pairs if value != INVALID_SAMPLE}
            if not samples or (start not in edge_bins and len(samples) * intervals[start] >= self.step):
                continue
            if start in edge_bins or not self._is_stored(start):
                self.state.add_edge_samples(samples, self.step)
            elif intervals[start]:
                out[(start - grid.start) // self.step] = np.nan

    def _is_stored(self, time: int) -> bool:
        is_current = not self.state.list_outdated((time, time + 1))
        return is_current and self.cube is not None and self.cube.has_sample(self.name, time)


def _configure_on_change_sensors(machine: Equipment, mergers: list[PointMerger], cube: Cube | None) -> None:
    """Hold the sensors that are logged on change.

    A polled point shows when the machine is in an outage, which ends a hold. Without one, a hold bridges at
    most a day.
    """
    sensors = [merger for merger in mergers if merger.longest.is_sensor]
    has_on_change_sensor = any(merger.longest.is_on_change for merger in sensors)
    for merger in sensors:
        is_on_change = merger.longest.is_on_change
        if is_on_change is None:  # a quiet day has too few rows, so go by earlier data and by other sensors
            is_sparse = (merger.longest.raw.compute_fill_ratio() or 1) < 0.5
            is_on_change = merger.state.is_on_change_sensor or (has_on_change_sensor and is_sparse)
        merger.state.is_on_change_sensor = is_on_change
    on_change = [merger for merger in sensors if merger.state.is_on_change_sensor]
    stored = cube.manifest.polled_points if cube else None
    if not on_change and stored is None:
        return
    names = {merger.name for merger in mergers}
    polled = {merger.name for merger in mergers if not merger.is_held and merger not in on_change}
    polled |= set(stored or ()) - names
    for merger in on_change:
        merger.is_held, merger.max_hold_seconds = bool(polled), DAY_SECONDS
    if cube and polled:
        unseen_sensors = set(machine.sensors) - names if stored is None else set()
        cube.manifest.polled_points = sorted(polled | unseen_sensors)


def _to_indexer(indexes: np.ndarray) -> RowIndexer:
    """Convert ascending `indexes` to a slice if they are contiguous, which makes indexing faster."""
    is_contiguous = len(indexes) and indexes[-1] - indexes[0] + 1 == len(indexes)
    return slice(indexes[0], indexes[-1] + 1) if is_contiguous else indexes


def _plan_windows(series: list[PointSeries], point_count: int, step: int) -> Iterator[MergeWindow]:
    """Split the days that have rows into windows of at most `MAX_WINDOW_VALUES`."""
    cells_by_day: Counter[int] = Counter()
    for chunk, column_count in Counter(chunk for item in series for chunk, _ in item.raw.chunks).items():
        cells_by_day.update({day: row_count * column_count for day, row_count in chunk.rows_by_day.items()})
    days = sorted(cells_by_day)
    first_day, cell_count = days[0], 0
    for day, next_day in pairwise(days):
        cell_count += cells_by_day[day]
        bin_count = (next_day - first_day) * DAY_SECONDS // step * point_count
        if next_day - day > MAX_WINDOW_GAP_DAYS or max(cell_count, bin_count) > MAX_WINDOW_VALUES:
            yield MergeWindow(first_day * DAY_SECONDS, (day + 1) * DAY_SECONDS, step)
            first_day, cell_count = next_day, 0
    yield MergeWindow(first_day * DAY_SECONDS, (days[-1] + 1) * DAY_SECONDS, step)


def _build_patch(
    mergers: list[PointMerger], window: MergeWindow, report: EquipmentReport
) -> CubePatch | None:
    values, carries = window.allocate_values(len(mergers)), {}
    for merger, out in zip(mergers, values, strict=True):
        if (carry := merger.resample_window(window, out)) is not None:
            carries[merger.name] = carry[window.inner_bins]
    names = tuple(merger.name for merger in mergers)
    trend = Trend(window.start, window.step, names, values[:, window.inner_bins].T)
    is_changed = np.zeros(len(trend), bool)
    for name in names:
        has_sample = ~np.isnan(trend[name])
        report.sample_counts[name] += int(np.count_nonzero(has_sample))
        is_changed |= has_sample
    report.add_spans(
        [(trend.get_time(start), trend.get_time(end)) for start, end in find_true_runs(is_changed)]
    )
    for carry in carries.values():
        is_changed |= ~np.isnan(carry)
    erase = {m.name: [part for span in m.spans for part in m.state.list_outdated(span)] for m in mergers}
    for start, end in (span for spans in erase.values() for span in spans):
        is_changed[trend.index(start) : trend.index(end)] = True
    if not is_changed.any():
        return None
    # Forward fill stops where the cube's data ends, so the patch must end at its last row.
    end = trend.get_time(np.flatnonzero(is_changed)[-1] + 1)
    return CubePatch(trend.between(trend.start, end), carries, erase)
