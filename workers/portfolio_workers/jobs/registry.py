"""The handler of each job kind, and running queued jobs with them."""

import time
from collections.abc import Callable, Collection
from datetime import datetime, timedelta

from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import leases, queue
from portfolio.storage.jobs.kinds import JobKind, JobOrigin, JobState
from portfolio.storage.workspace import Workspace
from portfolio_workers.error_messages import format_error
from portfolio_workers.jobs import ingest_inbox, nightly, pull_sources, training
from portfolio_workers.jobs.runner import Job, Outcome
from portfolio_workers.pipeline import orchestration
from portfolio_workers.runtime.dask_cluster import Cluster

POLL_SECONDS = 0.5


def _run_queued_training_job(job: Job) -> None:
    is_scheduled = job.row.origin == JobOrigin.SCHEDULE
    (nightly.run_retraining_job if is_scheduled else training.run_training_job)(job)


HANDLERS: dict[JobKind, Callable[[Job], None]] = {
    JobKind.INGEST: ingest_inbox.ingest_inbox,
    JobKind.PULL: pull_sources.run_pull_job,
    JobKind.TRAIN: _run_queued_training_job,
    JobKind.NIGHT: nightly.run_nightly_job,
    JobKind.RUN: orchestration.run_single_day_job,
    JobKind.BACKFILL: orchestration.run_backfill_job,
}


def run_queued_job(
    workspace: Workspace, cluster: Cluster, job_id: int, show_progress: bool = False
) -> Outcome | None:
    """Run a queued job. Returns None if it is not runnable, or if another runner claimed it."""
    lease_seconds = workspace.settings.lease_seconds
    with workspace.database.write() as connection:
        lease = leases.claim_job(connection, job_id, lease_seconds)
    if lease is None:
        return None
    job = Job(workspace, cluster, lease, get_utc_now(), show_progress)
    try:
        return job.run(HANDLERS[job.kind], lease_seconds)
    except Exception as error:  # `run` has logged it, and has requeued the job if a retry can help
        return Outcome(job_id, failures={f"job {job_id}": format_error(error)})


def run_queued_jobs(workspace: Workspace, cluster: Cluster, show_progress: bool = False) -> list[Outcome]:
    """Make one attempt at each runnable job, including those whose runners have died."""
    outcomes: dict[int, Outcome] = {}
    while (job_id := _wait_for_runnable_job(workspace, outcomes.keys())) is not None:
        if outcome := run_queued_job(workspace, cluster, job_id, show_progress):
            outcomes[job_id] = outcome
    return list(outcomes.values())


def _wait_for_runnable_job(workspace: Workspace, excluded_ids: Collection[int]) -> int | None:
    """Return a runnable job's id, or None. Waits up to a lease for an interrupted job to become runnable."""
    first_seen_expiry: dict[int, datetime] = {}
    while True:
        now = get_utc_now()
        with workspace.database.write() as connection:
            leases.expire_leases(connection)
            job_ids = [
                job_id for job_id in leases.list_runnable_jobs(connection) if job_id not in excluded_ids
            ]
            active_jobs = queue.list_active_jobs(connection)
        if job_ids:
            return job_ids[0]
        deadline = now + timedelta(seconds=workspace.settings.lease_seconds)
        # A live runner extends its lease within seconds, which ends the wait.
        may_become_runnable = [
            first_seen_expiry.setdefault(job.id, job.lease_until) == job.lease_until
            if job.state == JobState.RUNNING
            else now < job.run_after < deadline
            for job in active_jobs
            if job.attempt and job.origin != JobOrigin.DIRECT and job.id not in excluded_ids
        ]
        if not any(may_become_runnable):
            return None
        time.sleep(POLL_SECONDS)
