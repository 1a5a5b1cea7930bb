"""The job queue. Queuing a job inserts a row, which the service or `portfolio jobs work` then runs."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Any

from sqlalchemy import Connection, Row, case, select

from portfolio.core.errors import InputError
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.database.engine import acquire_advisory_lock
from portfolio.storage.database.schema import job, service
from portfolio.storage.jobs.kinds import ACTIVE_STATES, JobKind, JobOrigin, JobState

EARLIEST_DAY, LATEST_DAY = date(1990, 1, 1), date(2199, 12, 31)
MAX_JOB_ID = 2**31 - 1  # the range of the id column


def insert_job(connection: Connection, kind: JobKind, origin: JobOrigin, **columns: Any) -> int:
    """Insert a queued job with the given extra `columns`, and return its id."""
    first_day = columns.get("first_day")
    validate_date_order(first_day, columns.get("last_day"))
    if first_day and first_day < EARLIEST_DAY:
        raise InputError(f"{first_day} is before {EARLIEST_DAY}; omit the first day to start with the data")
    now = get_utc_now()
    row = {"kind": kind, "origin": origin, "state": JobState.QUEUED, "created_at": now, "run_after": now}
    return connection.execute(job.insert().values(row | columns).returning(job.c.id)).scalar_one()


def schedule_job(connection: Connection, kind: JobKind) -> None:
    """Queue a job on behalf of the service, unless one of that kind is waiting for its first attempt."""
    acquire_advisory_lock(connection, "jobs")
    waiting = select(job.c.id).filter_by(
        kind=kind, origin=JobOrigin.SCHEDULE, state=JobState.QUEUED, attempt=0
    )
    if connection.scalar(waiting) is None:
        insert_job(connection, kind, JobOrigin.SCHEDULE)


def queue_backfill(
    connection: Connection,
    targets: Sequence[str] = (),
    first: date | None = None,
    last: date | None = None,
    at: datetime | None = None,
    requested_by: str | None = None,
) -> int:
    """Queue a backfill of `targets` (buildings or machines; by default all), and return its id."""
    if at and not EARLIEST_DAY <= at.date() <= LATEST_DAY:
        raise InputError(f"a backfill cannot wait for {at.date()}; name a time before {LATEST_DAY}")
    return insert_job(
        connection,
        JobKind.BACKFILL,
        JobOrigin.QUEUE,
        run_after=at.astimezone() if at else get_utc_now(),
        first_day=first,
        last_day=last,
        targets=list(targets) or None,
        requested_by=requested_by,
    )


def validate_date_order(first: date | None, last: date | None) -> None:
    if first and last and first > last:
        raise InputError(f"the first day, {first}, is after the last, {last}; swap them")


def get_job(connection: Connection, job_id: int) -> Row[Any]:
    query = select(job).where(job.c.id == job_id)
    row = connection.execute(query).first() if 0 < job_id <= MAX_JOB_ID else None
    if row is None:
        raise InputError(f"there is no job {job_id}; `portfolio jobs` lists them")
    return row


def list_recent_jobs(connection: Connection, limit: int | None = 50) -> Sequence[Row[Any]]:
    return connection.execute(select(job).order_by(job.c.id.desc()).limit(limit)).all()


def list_active_jobs(connection: Connection) -> Sequence[Row[Any]]:
    """Return the queued and running jobs, oldest first."""
    return connection.execute(select(job).where(job.c.state.in_(ACTIVE_STATES)).order_by(job.c.id)).all()


def get_last_scheduled_job(connection: Connection, kind: JobKind) -> Row[Any] | None:
    """Return the service's most recent finished job of `kind`."""
    finished = (
        select(job).filter_by(kind=kind, origin=JobOrigin.SCHEDULE).where(job.c.state.not_in(ACTIVE_STATES))
    )
    return connection.execute(finished.order_by(job.c.id.desc()).limit(1)).first()


def get_last_tick_time(connection: Connection) -> datetime | None:
    """Return when the service last checked for due work."""
    return connection.scalar(select(service.c.ticked_at))


def cancel_job(connection: Connection, job_id: int) -> None:
    """Stop a job. It writes nothing more, and what it has committed stays."""
    _transition_job(
        connection,
        job_id,
        ACTIVE_STATES,
        state=JobState.CANCELLED,
        lease_until=None,
        finished_at=get_utc_now(),
    )


def retry_job(connection: Connection, job_id: int) -> None:
    """Queue a failed or cancelled job again. It resumes where it stopped."""
    # A scheduled job keeps its origin: as a user's job, a retraining would cover every machine and day.
    # Only one scheduled job of a kind may wait for its first attempt, so this one's counts as made.
    is_scheduled = job.c.origin == JobOrigin.SCHEDULE
    _transition_job(
        connection,
        job_id,
        (JobState.FAILED, JobState.CANCELLED),
        state=JobState.QUEUED,
        origin=case((is_scheduled, job.c.origin), else_=JobOrigin.QUEUE.value),
        attempt=case((is_scheduled & (job.c.attempt == 0), 1), else_=job.c.attempt),
        run_after=get_utc_now(),
        finished_at=None,
        message="",
    )


def _transition_job(
    connection: Connection, job_id: int, from_states: Sequence[JobState], **columns: Any
) -> None:
    state = get_job(connection, job_id).state
    update = job.update().where(job.c.id == job_id, job.c.state.in_(from_states)).values(columns)
    if not connection.execute(update).rowcount:
        raise InputError(f"job {job_id} is {state}, not {' or '.join(from_states)}")
