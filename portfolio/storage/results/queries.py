"""Streams listings of results, ordered by machine and time, with times in the building's timezone."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from datetime import date, datetime
from itertools import chain, groupby
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

import numpy as np
from numpy.typing import NDArray
from sqlalchemy import Connection, Row, Select, and_, exists, func, or_, select

from portfolio.core.findings import Correction, SensorSeries
from portfolio.core.timeseries import FloatArray, to_shortest_float64
from portfolio.storage.database.schema import (
    building,
    building_day,
    correction,
    fault_span,
    machine,
    machine_day,
    model,
    model_score,
    series_day,
)

VALUE_COLUMNS = ("measured", "expected", "corrected")
Targets = Collection[str] | None  # buildings and machine ids; None is all


@dataclass(frozen=True)
class Listing:
    columns: tuple[str, ...]
    rows: Iterator[tuple[Any, ...]]


def get_latest_day(connection: Connection, buildings: Collection[str] = ()) -> date | None:
    """Return the last analysed day that has data or was reported as last night. No `buildings` means all.

    A backfill past the end of the data does not move it.
    """
    latest_day, last_analysed_day = (
        select(func.max(building.c.latest_day)),
        select(func.max(building_day.c.day)),
    )
    if buildings:
        latest_day = latest_day.where(building.c.name.in_(buildings))
        last_analysed_day = last_analysed_day.where(building_day.c.building.in_(buildings))
    return connection.scalar(latest_day) or connection.scalar(last_analysed_day)


def list_fault_intervals(
    connection: Connection, targets: Targets, first: date | None, last: date | None
) -> Listing:
    """List each fault interval that overlaps the days, whole, with the diagnosis of its last span."""
    span, later = fault_span, fault_span.alias()
    same_interval = [later.c[name] == span.c[name] for name in ("fault_id", "machine", "since")]
    query = select(
        span.c.fault_id,
        *_NAME_COLUMNS,
        *span.c["kind", "component", "fault"],
        span.c.since.label("start"),
        span.c.end_time.label("end"),
        *span.c["magnitude", "confidence", "alternative"],
    ).where(~exists().where(*same_interval, later.c.end_time > span.c.end_time))
    query = query.select_from(span).join(machine, machine.c.id == span.c.machine)
    query = query.where(span.c.day >= (first or date.min), span.c.since_day <= (last or date.max))
    return _build_listing(connection, query, targets, span.c.since, span.c.component, span.c.fault)


def list_coverage(connection: Connection, targets: Targets, first: date | None, last: date | None) -> Listing:
    columns = machine_day.c["day", "status", "reason", "running_hours", "assessed_hours", "sensors_assessed"]
    query = select(*_NAME_COLUMNS, *columns).join_from(machine_day, machine)
    query = query.where(machine_day.c.day.between(first or date.min, last or date.max))
    return _build_listing(connection, query, targets, machine_day.c.day)


def list_model_scores(connection: Connection, targets: Targets) -> Listing:
    """List the scores of the models in use, on held-out days with injected faults."""
    columns = model_score.c["point", "fdr", "far", "mae", "smallest_bias", "model_id"]
    query = select(*_NAME_COLUMNS, *columns).join_from(model_score, model).join(machine).where(model.c.in_use)
    return _build_listing(connection, query, targets, model_score.c.point)


_NAME_COLUMNS = (machine.c.building, machine.c.name.label("equipment"))


def _build_listing(connection: Connection, query: Select[Any], targets: Targets, *order: Any) -> Listing:
    columns = tuple(query.selected_columns.keys())
    if targets:
        query = query.where(or_(machine.c.id.in_(targets), machine.c.building.in_(targets)))
    query = query.join(building, building.c.name == machine.c.building).add_columns(building.c.timezone)
    query = query.order_by(machine.c.building, machine.c.name, *order).execution_options(yield_per=5000)
    return Listing(columns, map(_localize_times, connection.execute(query)))


def _localize_times(row: Row[Any]) -> tuple[Any, ...]:
    values: tuple[Any, ...] = row[:-1]
    timezone = row.timezone
    return tuple(v.astimezone(ZoneInfo(timezone)) if isinstance(v, datetime) else v for v in values)


def stream_series_days(
    connection: Connection,
    machine_id: str,
    first: date | None,
    last: date | None,
    points: Collection[str] = (),
) -> Iterator[tuple[SensorSeries, Correction | None]]:
    """Yield each sensor-day of a machine with its correction, if any, ordered by day and point."""
    same_day = and_(*(correction.c[name] == series_day.c[name] for name in ("machine", "day", "point")))
    correction_columns = (
        correction.c.corrected,
        correction.c.band.label("corrected_band"),
        correction.c.method,
    )
    query = (
        select(series_day, *correction_columns)
        .outerjoin(correction, same_day)
        .where(series_day.c.machine == machine_id)
    )
    query = query.where(series_day.c.day.between(first or date.min, last or date.max))
    query = query.where(series_day.c.point.in_(points)) if points else query
    query = query.order_by(series_day.c.day, series_day.c.point)
    for row in connection.execute(
        query if first and first == last else query.execution_options(yield_per=64)
    ):
        series = SensorSeries(
            row.point, int(row.start_time.timestamp()), row.step, row.measured, row.expected, row.band
        )
        if row.corrected is None:
            yield series, None
        else:
            yield series, Correction(row.point, row.corrected, row.corrected_band, row.method.astype(np.int8))


class SampleBatch(NamedTuple):
    """One row per sample and sensor that has a value."""

    times: NDArray[np.int64]  # epoch seconds
    points: NDArray[np.object_]
    values: FloatArray  # row × VALUE_COLUMNS


EMPTY_SAMPLE_BATCH = SampleBatch(
    np.empty(0, np.int64), np.empty(0, object), np.empty((0, len(VALUE_COLUMNS)))
)


def stream_sample_batches(
    connection: Connection, machine_id: str, first: date | None, last: date | None
) -> Iterator[SampleBatch]:
    """Yield one batch per day, its rows ordered by time and point."""
    days = stream_series_days(connection, machine_id, first, last)
    for (start, step), group in groupby(days, lambda pair: (pair[0].start, pair[0].step)):
        sensors = {
            series.point: (
                series.measured,
                series.expected,
                corrected.corrected if corrected else series.measured,
            )
            for series, corrected in group
        }
        values = np.array(list(sensors.values())).transpose(2, 0, 1)  # time × sensor × column
        time_indexes, points = np.nonzero(~np.isnan(values).all(axis=2))
        yield SampleBatch(
            start + step * time_indexes,
            np.array(list(sensors), object)[points],
            to_shortest_float64(values[time_indexes, points]),
        )


def list_series(
    connection: Connection, machine_id: str, timezone: str, first: date | None, last: date | None
) -> Listing:
    def build_rows(day: SampleBatch) -> Iterator[tuple[Any, ...]]:
        seconds, indexes = np.unique(day.times, return_inverse=True)
        times = np.array(
            [datetime.fromtimestamp(second, ZoneInfo(timezone)) for second in seconds.tolist()], object
        )
        cells = np.where(np.isnan(day.values), None, day.values).T  # type: ignore[call-overload]
        return zip(times[indexes], day.points, *cells.tolist(), strict=True)

    days = stream_sample_batches(connection, machine_id, first, last)
    return Listing(("time", "point", *VALUE_COLUMNS), chain.from_iterable(map(build_rows, days)))
