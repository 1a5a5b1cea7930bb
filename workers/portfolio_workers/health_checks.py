"""The checks of `portfolio status`. Each returns a summary, or raises an error that names the problem."""

import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path

from sqlalchemy import func, select
lazy from kombu import Connection

from portfolio.config.sources import get_live_source_configs
from portfolio.core.text import format_name_list
from portfolio.reporting import digest
from portfolio.reporting.config import get_digest_configs, get_web_config
from portfolio.storage.database import schema
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.jobs import queue
from portfolio.storage.jobs.kinds import JobKind, JobState
from portfolio.storage.store import PARTIAL_SUFFIX
from portfolio.storage.workspace import Workspace
from portfolio_workers.error_messages import format_error
from portfolio_workers.jobs import inbox_files, pull_sources, scheduler
from portfolio_workers.logging_config import mask_secrets
from portfolio_workers.runtime import dask_cluster

NIGHT_GRACE_PERIOD = timedelta(hours=3)  # for a night job to finish
MAX_MISSED_TICKS, TICK_GRACE_SECONDS = 4, 30
MAX_UNREPORTED_ATTEMPTS = 2  # a restart costs a job one attempt
BROKER_TIMEOUT_SECONDS = 5


class HealthCheckError(OSError):
    pass


@dataclass(frozen=True)
class CheckResult:
    name: str
    ok: bool
    detail: str


def run_health_checks(workspace: Workspace, names: Sequence[str] = ()) -> Iterator[CheckResult]:
    """Run the checks in `names`, or all of them."""
    for name in names or HEALTH_CHECKS:
        try:
            yield CheckResult(name, True, mask_secrets(HEALTH_CHECKS[name](workspace)))
        except Exception as error:
            yield CheckResult(name, False, format_error(error))


def _check_configuration(workspace: Workspace) -> str:
    config = workspace.config
    get_web_config(config)
    get_digest_configs(config)
    get_live_source_configs(config)
    return f"{len(config.buildings):,} buildings, {len(config.machines):,} machines"


def _check_database(workspace: Workspace) -> str:
    with workspace.database.read():
        return str(workspace.database)


def _check_store(workspace: Workspace) -> str:
    """Test a write, without creating a bucket or a directory."""
    store = workspace.store
    workspace.check_store()
    if store.is_local and not Path(store.url).is_dir():
        if workspace.settings.store_url:
            raise HealthCheckError(f"{store.url} does not exist; create it, or correct PORTFOLIO_STORE_URL")
        return f"the first ingest will create {store.url}"
    probe_name = f"{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    store.write_bytes(probe_name, b"probe")
    store.delete_file(probe_name)
    return f"{store.url} is writable"


def _check_broker(workspace: Workspace) -> str:
    if not (url := workspace.settings.broker_url):
        return "none is set, so this workspace has no service"
    with Connection(url, connect_timeout=BROKER_TIMEOUT_SECONDS) as connection:
        connection.ensure_connection(max_retries=0)
    return url


def _check_ticks(workspace: Workspace) -> str:
    """A recent tick shows that beat, the broker and a Celery worker all work."""
    with workspace.database.read() as connection:
        last_tick_time = queue.get_last_tick_time(connection)
    if last_tick_time is None and not workspace.settings.broker_url:
        return "the service has never run here"
    hint = "are `portfolio beat` and `portfolio worker` running?"
    if last_tick_time is None:
        raise HealthCheckError(f"none yet; {hint}")
    age_seconds = (get_utc_now() - last_tick_time).total_seconds()
    if age_seconds > MAX_MISSED_TICKS * workspace.settings.tick_seconds + TICK_GRACE_SECONDS:
        raise HealthCheckError(f"the last was {age_seconds:,.0f} s ago; {hint}")
    return f"the last was {age_seconds:,.0f} s ago"


def _check_scheduler(workspace: Workspace) -> str:
    if not (address := workspace.settings.dask_address):
        return "each job starts a local cluster"
    with dask_cluster.connect_to_scheduler(address):
        return address


def _check_workers(workspace: Workspace) -> str:
    if not (address := workspace.settings.dask_address):
        return "each job starts its own"
    with dask_cluster.connect_to_scheduler(address) as client:
        running, paused = dask_cluster.get_worker_states(client)
    if paused:
        raise HealthCheckError(
            f"{len(paused)} of {len(running) + len(paused)} Dask workers are paused at their memory limit; "
            "raise it, or start them with `portfolio dask-worker`"
        )
    if not running:
        raise HealthCheckError("the Dask cluster has none; start one with `portfolio dask-worker`")
    return f"{len(running)} Dask workers"


def _check_inbox(workspace: Workspace) -> str:
    if refused_names := inbox_files.list_refused_files(workspace):
        raise HealthCheckError(
            f"refused: {format_name_list(refused_names, 3)}; read each one's {inbox_files.REASON_SUFFIX} "
            "file, then move it back to the inbox or delete it"
        )
    return "no refused files"


def _check_sources(workspace: Workspace) -> str:
    cursors = pull_sources.get_current_cursors(workspace).values()
    if failed := [cursor for cursor in cursors if cursor.error]:
        machine_ids = format_name_list([cursor.machine for cursor in failed], 3)
        raise HealthCheckError(f"the last pull failed for {machine_ids}: {failed[0].error}")
    if pull_times := [cursor.attempted_at for cursor in cursors if cursor.attempted_at]:
        return f"{len(pull_times):,} machines pulled since {min(pull_times):%Y-%m-%d %H:%M %Z}"
    return "not pulled yet" if cursors else "portfolio.toml names none"


def _check_nights(workspace: Workspace) -> str:
    counts = schema.building_day.c
    is_assessed = func.sum(counts.healthy + counts.faulty + counts.off) > 0
    good_days = select(counts.day).group_by(counts.day).having(is_assessed, func.sum(counts.failed) == 0)
    with workspace.database.read() as connection:
        has_service = workspace.settings.broker_url or queue.get_last_tick_time(connection)
        last_good_day = connection.scalar(good_days.order_by(counts.day.desc()).limit(1))
    summary = f"the last good night was {last_good_day}" if last_good_day else "no good night yet"
    due_time = get_utc_now() - NIGHT_GRACE_PERIOD
    if has_service and (overdue := scheduler.find_overdue_buildings(workspace, due_time)):
        raise HealthCheckError(f"overdue: {format_name_list(overdue)}; {summary}")
    return summary


def _check_machines(workspace: Workspace) -> str:
    machine, days, fault = schema.machine, schema.machine_day, schema.fault
    other_days = days.alias()
    last_day = (
        select(func.max(other_days.c.day)).where(other_days.c.machine == machine.c.id).scalar_subquery()
    )
    failed = (
        select(machine.c.id)
        .join_from(machine, days, (days.c.machine == machine.c.id) & (days.c.day == last_day))
        .where(days.c.status == "failed", ~machine.c.retired)
    )
    without_data = (
        select(fault.c.machines)
        .join(machine)
        .where(fault.c.state == "open", fault.c.component == "telemetry")
        .where(~machine.c.retired)
    )
    with workspace.database.read() as connection:
        ids_by_problem = {
            "failed on their last day": connection.scalars(failed).all(),
            "sending no data": sorted(set().union(*connection.scalars(without_data))),
        }
    if problems := [f"{problem}: {format_name_list(ids)}" for problem, ids in ids_by_problem.items() if ids]:
        raise HealthCheckError("; ".join(problems))
    return "none has failed or stopped sending data"


def _check_jobs(workspace: Workspace) -> str:
    with workspace.database.read() as connection:
        active_jobs = queue.list_active_jobs(connection)
        last_jobs = [queue.get_last_scheduled_job(connection, kind) for kind in JobKind]
    running = [job for job in active_jobs if job.state == JobState.RUNNING]
    queued = [job for job in active_jobs if job.state == JobState.QUEUED]
    # Refused files and failed pulls have their own checks, which pass once those are dealt with.
    failed = [job for job in last_jobs if job and job.state == JobState.FAILED]
    failed = [job for job in failed if not (job.kind in (JobKind.INGEST, JobKind.PULL) and job.failures)]
    failed += [job for job in queued if job.attempt > MAX_UNREPORTED_ATTEMPTS]
    problems = [f"{job.kind} job {job.id} failed: {job.message}" for job in failed]
    problems += [
        f"{job.kind} job {job.id} lost its runner" for job in running if job.lease_until < get_utc_now()
    ]
    if problems:
        raise HealthCheckError("; ".join(problems))
    return f"{len(running)} running, {len(queued)} queued"


def _check_digests(workspace: Workspace) -> str:
    digest_configs = get_digest_configs(workspace.config)
    with workspace.database.read() as connection:
        undelivered = [
            f"{config.name} ({day})"
            for config in digest_configs
            if (day := digest.find_undelivered_day(connection, config, get_utc_now()))
        ]
    if undelivered:
        raise HealthCheckError(f"not delivered: {format_name_list(undelivered)}; the worker's log says why")
    return "none has failed" if digest_configs else "portfolio.toml names no recipient"


HEALTH_CHECKS: dict[str, Callable[[Workspace], str]] = {
    "configuration": _check_configuration,
    "database": _check_database,
    "store": _check_store,
    "broker": _check_broker,
    "ticks": _check_ticks,
    "scheduler": _check_scheduler,
    "workers": _check_workers,
    "inbox": _check_inbox,
    "sources": _check_sources,
    "nights": _check_nights,
    "machines": _check_machines,
    "jobs": _check_jobs,
    "digests": _check_digests,
}
