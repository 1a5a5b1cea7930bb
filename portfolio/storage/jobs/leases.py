"""Job leases. A runner holds a lease on its job, and only the holder may write the job's results."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from sqlalchemy import ColumnElement, Connection, and_, select

from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.database.engine import acquire_advisory_lock
from portfolio.storage.database.schema import job
from portfolio.storage.jobs.kinds import JobKind, JobOrigin, JobState
from portfolio.storage.jobs.queue import list_active_jobs

MAX_ATTEMPTS = 20
# The delay doubles with each attempt. Early retries are immediate, as most follow a restarted process.
INITIAL_BACKOFF_SECONDS, MAX_BACKOFF_SECONDS = 1 / 32, 600


class LeaseLostError(Exception):
    """The job was cancelled, or a later attempt took it over."""


@dataclass(frozen=True)
class Lease:
    job_id: int
    attempt: int

    @property
    def _is_held(self) -> ColumnElement[bool]:
        return and_(job.c.id == self.job_id, job.c.attempt == self.attempt, job.c.state == JobState.RUNNING)

    def check(self, connection: Connection) -> None:
        """Raise LeaseLostError unless held. Call it in the transaction that writes, after its row locks."""
        if connection.scalar(select(job.c.id).where(self._is_held)) is None:
            raise LeaseLostError(f"job {self.job_id} was cancelled, or taken over by another runner")

    def renew(self, connection: Connection, lease_seconds: float, **columns: Any) -> bool:
        """Extend the lease, and return whether it was still held."""
        lease_until = get_utc_now() + timedelta(seconds=lease_seconds)
        return self._update_job(connection, lease_until=lease_until, **columns)

    def finish(self, connection: Connection, state: JobState, **columns: Any) -> None:
        self._update_job(connection, state=state, lease_until=None, finished_at=get_utc_now(), **columns)

    def requeue_with_backoff(self, connection: Connection, reason: str) -> None:
        """Queue the job for a later attempt, or fail it after MAX_ATTEMPTS."""
        if self.attempt >= MAX_ATTEMPTS:
            self.finish(connection, JobState.FAILED, message=f"failed {self.attempt} times: {reason}")
            return
        delay_seconds = min(INITIAL_BACKOFF_SECONDS * 2 ** (self.attempt - 1), MAX_BACKOFF_SECONDS)
        run_after = get_utc_now() + timedelta(seconds=delay_seconds)
        self._update_job(
            connection, state=JobState.QUEUED, lease_until=None, run_after=run_after, message=reason
        )

    def _update_job(self, connection: Connection, **columns: Any) -> bool:
        return bool(connection.execute(job.update().where(self._is_held).values(columns)).rowcount)


def list_runnable_jobs(connection: Connection) -> list[int]:
    """Return the ids of the queued jobs that may start now: the oldest due job of each idle queue."""
    rows = [row for row in list_active_jobs(connection) if row.origin != JobOrigin.DIRECT]
    busy_queues = {JobKind(row.kind).queue for row in rows if row.state == JobState.RUNNING}
    job_ids = []
    for row in rows:
        queue_name, is_due = JobKind(row.kind).queue, row.run_after <= get_utc_now()
        if is_due and queue_name not in busy_queues:
            job_ids.append(row.id)
        if is_due or row.attempt:  # an interrupted job blocks its queue, so no night sees a partial ingest
            busy_queues.add(queue_name)
    return job_ids


def claim_job(connection: Connection, job_id: int, lease_seconds: float) -> Lease | None:
    """Start a job if it is runnable. Of any number of concurrent callers, one gets the lease."""
    acquire_advisory_lock(connection, "jobs")
    return start_job(connection, job_id, lease_seconds) if job_id in list_runnable_jobs(connection) else None


def start_job(connection: Connection, job_id: int, lease_seconds: float) -> Lease | None:
    """Start a queued job, regardless of the other jobs in its queue."""
    now = get_utc_now()
    attempt = connection.scalar(
        job.update()
        .where(job.c.id == job_id, job.c.state == JobState.QUEUED)
        .values(
            state=JobState.RUNNING,
            attempt=job.c.attempt + 1,
            started_at=now,
            lease_until=now + timedelta(seconds=lease_seconds),
        )
        .returning(job.c.attempt)
    )
    return None if attempt is None else Lease(job_id, attempt)


def expire_leases(connection: Connection) -> None:
    """Requeue the running jobs whose leases have expired. Direct jobs fail instead."""
    expired = select(job).where(job.c.state == JobState.RUNNING, job.c.lease_until < get_utc_now())
    for row in connection.execute(expired.with_for_update(key_share=True, skip_locked=True)).all():
        lease = Lease(row.id, row.attempt)
        if row.origin == JobOrigin.DIRECT:
            lease.finish(connection, JobState.FAILED, message="its process died")
        else:
            lease.requeue_with_backoff(connection, "its worker died")
