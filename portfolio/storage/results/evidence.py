"""Stores the output of stage 1 for each equipment-day, and reads it back for stage 2."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection, Row, Table, bindparam, func, or_, select

from portfolio.core.findings import SensorSeries
from portfolio.storage.database.column_types import to_utc_datetime
from portfolio.storage.database.engine import insert_rows, upsert_rows
from portfolio.storage.database.schema import (
    building,
    correction,
    evidence,
    job,
    machine,
    series_day,
    unfolded,
)
from portfolio.storage.jobs.kinds import ACTIVE_STATES
from portfolio.storage.jobs.leases import Lease

NO_DATA_REVISION = 0
IDLE_TRANSACTION_TIMEOUT = "2min"  # a frozen worker loses its locks after this
STREAM_BATCH_SIZE = 2000


@dataclass(frozen=True)
class AssessedDay:
    """One equipment-day after stage 1. Exactly one of `revision` and `error` is set."""

    building: str
    machine: str
    day: date
    body: str  # `Evidence` as JSON
    revision: int | None = None
    error: str | None = None
    model_id: str | None = None
    classifier_id: str | None = None
    series: tuple[SensorSeries, ...] = ()


class AssessmentInputs(NamedTuple):
    revision: int | None  # None: the last attempt failed
    model_id: str | None


def lock_buildings(connection: Connection, names: Collection[str], *, shared: bool) -> None:
    """Lock buildings until the transaction ends: shared in stage 1, exclusive in stage 2."""
    if connection.dialect.name == "postgresql":
        set_timeout = func.set_config("idle_in_transaction_session_timeout", IDLE_TRANSACTION_TIMEOUT, True)
        connection.execute(select(set_timeout))
        query = select(building.c.name).where(building.c.name.in_(names)).order_by(building.c.name)
        connection.execute(query.with_for_update(read=shared, key_share=not shared))


def save_assessed_days(connection: Connection, lease: Lease, days: Sequence[AssessedDay]) -> None:
    """Replace the evidence and series of `days`. A failed day keeps its earlier evidence and series."""
    lock_buildings(connection, {day.building for day in days}, shared=True)
    is_written = machine.c.id.in_({day.machine for day in days})
    machines = select(machine.c.id).where(is_written).order_by(machine.c.id)
    connection.execute(machines.with_for_update(key_share=True))
    lease.check(connection)
    connection.execute(machine.update().where(is_written).values(caught_up_on=None))

    succeeded = [day for day in days if day.error is None]
    for table in (correction, series_day, evidence):
        _delete_days(connection, table, succeeded)
    insert_rows(connection, evidence, [_build_evidence_row(day, lease) for day in succeeded])
    insert_rows(connection, series_day, [_build_series_row(d, one) for d in succeeded for one in d.series])
    failed_rows = [_build_evidence_row(day, lease) for day in days if day.error is not None]
    upsert_rows(connection, evidence, failed_rows, update=["job_id", "revision", "error"])

    first_days = {day.building: day.day for day in sorted(days, key=lambda day: day.day, reverse=True)}
    pending_rows = [
        {"building": name, "job_id": lease.job_id, "day": day} for name, day in sorted(first_days.items())
    ]
    upsert_rows(connection, unfolded, pending_rows)


def _delete_days(connection: Connection, table: Table, days: Sequence[AssessedDay]) -> None:
    """Delete with one parameter set per run of consecutive days."""
    ranges: list[dict[str, Any]] = []
    for day in days:
        if ranges and ranges[-1]["id"] == day.machine and (day.day - ranges[-1]["last"]).days == 1:
            ranges[-1]["last"] = day.day
        else:
            ranges.append({"id": day.machine, "first": day.day, "last": day.day})
    in_range = table.c.day.between(bindparam("first"), bindparam("last"))
    if ranges:
        connection.execute(table.delete().where(table.c.machine == bindparam("id"), in_range), ranges)


def _build_evidence_row(day: AssessedDay, lease: Lease) -> dict[str, Any]:
    names = ("machine", "day", "model_id", "classifier_id", "revision", "error", "body")
    return {name: getattr(day, name) for name in names} | {"job_id": lease.job_id}


def _build_series_row(day: AssessedDay, series: SensorSeries) -> dict[str, Any]:
    key = {"machine": day.machine, "day": day.day, "point": series.point}
    samples = {"measured": series.measured, "expected": series.expected, "band": series.band}
    return key | {"start_time": to_utc_datetime(series.start), "step": series.step} | samples


def get_assessment_inputs(
    connection: Connection, machine_id: str, first_day: date = date.min
) -> dict[date, AssessmentInputs]:
    """Return the data revision and the model behind each stored day of a machine, from `first_day` on."""
    query = select(*evidence.c["day", "revision", "model_id"])
    rows = connection.execute(query.where(evidence.c.machine == machine_id, evidence.c.day >= first_day))
    return {day: AssessmentInputs(revision, model_id) for day, revision, model_id in rows}


def get_days_completed_by_job(connection: Connection, job_id: int, machine_id: str) -> set[date]:
    """Return the days of a machine that earlier attempts of a job assessed without error."""
    query = select(evidence.c.day).where(evidence.c.machine == machine_id, evidence.c.error.is_(None))
    return set(connection.scalars(query.where(evidence.c.job_id == job_id)))


def get_pending_start_dates(
    connection: Connection, job_id: int | None, building_name: str | None = None
) -> dict[str, date]:
    """Return, by building, the first day that stage 2 must process for `job_id` and for ended jobs.

    Evidence of other active jobs is left to them, so that a backfill never delays a nightly job.
    """
    query = select(unfolded.c.building, func.min(unfolded.c.day)).join(job).group_by(unfolded.c.building)
    query = query.where(or_(job.c.id == job_id, job.c.state.not_in(ACTIVE_STATES)))
    if building_name is not None:
        query = query.where(unfolded.c.building == building_name)
    return dict(connection.execute(query).all())


def stream_evidence_by_day(
    connection: Connection, machine_ids: Collection[str], first_day: date
) -> Iterator[tuple[date, list[Row[Any]]]]:
    """Yield each day from `first_day` on, with the evidence rows of `machine_ids`."""
    query = select(evidence).where(evidence.c.machine.in_(machine_ids), evidence.c.day >= first_day)
    query = query.order_by(evidence.c.day, evidence.c.machine).execution_options(yield_per=STREAM_BATCH_SIZE)
    with connection.execute(query) as result:
        for day, rows in groupby(result, lambda row: row.day):
            yield day, list(rows)


def prune_series(connection: Connection, machine_id: str, first_kept_day: date) -> None:
    for table in (correction, series_day):
        connection.execute(table.delete().where(table.c.machine == machine_id, table.c.day < first_kept_day))
