"""Deciding which jobs are due. It depends only on stored state, so a lost or repeated tick is harmless."""

from contextlib import suppress
from datetime import date, datetime, timedelta

from sqlalchemy import Connection, exists, select

from portfolio.core.equipment import Building
from portfolio.core.errors import InputError
from portfolio.storage.database import schema
from portfolio.storage.database.engine import acquire_advisory_lock, upsert_rows
from portfolio.storage.jobs import leases, queue
from portfolio.storage.jobs.kinds import JobKind, JobOrigin, JobState
from portfolio.storage.ownership import claim_database
from portfolio.storage.results import evidence, model_registry
from portfolio.storage.store import StoreUnavailableError
from portfolio.storage.workspace import Workspace
from portfolio_workers.jobs import inbox_files, pull_sources
from portfolio_workers.pipeline import planning

RETRY_DELAY = timedelta(minutes=10)  # after a scheduled job was cancelled, or could not run at all
# The active jobs that keep a kind from being scheduled: data is stored before it is analysed or trained on.
BLOCKING_KINDS = {
    JobKind.INGEST: {JobKind.INGEST},
    JobKind.PULL: {JobKind.PULL},
    JobKind.NIGHT: {JobKind.INGEST, JobKind.PULL, JobKind.NIGHT},
    JobKind.TRAIN: set(JobKind),
}


def run_tick(workspace: Workspace, now: datetime) -> list[int]:
    """Queue the jobs that are due at `now`, and return the ids of all runnable jobs."""
    with suppress(StoreUnavailableError):  # the jobs report it, and are retried until the store is back
        workspace.check_store()
        claim_database(workspace)
    # Read first, so that a job that ends while the inbox and buildings are examined is not queued again.
    with workspace.database.read() as connection:
        active_kinds = _get_active_kinds(connection)
    inbox_files.restore_changed_files(workspace, now)
    is_due = {
        JobKind.INGEST: bool(inbox_files.list_pending_files(workspace)),
        JobKind.PULL: _is_pull_due(workspace, now),
        JobKind.NIGHT: bool(find_overdue_buildings(workspace, now)),
    }
    with workspace.database.write() as connection:
        acquire_advisory_lock(connection, "jobs")
        leases.expire_leases(connection)
        retrain_days = workspace.settings.retrain_days
        is_due[JobKind.TRAIN] = bool(
            model_registry.find_equipment_due_for_training(connection, now, retrain_days)
        )
        active_kinds |= _get_active_kinds(connection)
        for kind, blocking_kinds in BLOCKING_KINDS.items():
            is_blocked = not active_kinds.isdisjoint(blocking_kinds)
            if is_due[kind] and not is_blocked and not _is_in_retry_delay(connection, kind, now):
                queue.schedule_job(connection, kind)
                active_kinds.add(kind)
        upsert_rows(connection, schema.service, [{"name": "tick", "ticked_at": now}])
        return leases.list_runnable_jobs(connection)


def _is_pull_due(workspace: Workspace, now: datetime) -> bool:
    try:
        return bool(pull_sources.find_machines_due_for_pull(workspace, now))
    except InputError:  # the job records the error in [sources], which must not stop the other jobs
        return True


def _get_active_kinds(connection: Connection) -> set[JobKind]:
    jobs = queue.list_active_jobs(connection)
    return {JobKind(job.kind) for job in jobs if job.origin == JobOrigin.SCHEDULE}


def _is_in_retry_delay(connection: Connection, kind: JobKind, now: datetime) -> bool:
    job = queue.get_last_scheduled_job(connection, kind)
    if job is None or job.state == JobState.DONE or job.failures:
        return False
    return bool(now - job.finished_at < RETRY_DELAY)


def find_overdue_buildings(workspace: Workspace, now: datetime) -> dict[str, date | None]:
    """Return the buildings that need a night job, each with the last day that one covered."""
    delay_hours = workspace.settings.night_delay_hours
    with workspace.database.read() as connection:
        last_nights: dict[str, date | None] = dict(
            connection.execute(select(*schema.building.c["name", "last_night"])).all()
        )
        pending_start_dates = evidence.get_pending_start_dates(connection, None)

        def is_overdue(building: Building) -> bool:
            last_night = last_nights.get(building.name)
            if last_night is None or building.name in pending_start_dates:
                return True
            is_late = last_night < planning.get_last_complete_day(building.timezone, now, delay_hours)
            return is_late and not _has_stopped_reporting(connection, workspace, building, last_night)

        return {
            building.name: last_nights.get(building.name)
            for building in workspace.config.buildings.values()
            if building.machines and is_overdue(building)
        }


def _has_stopped_reporting(
    connection: Connection, workspace: Workspace, building: Building, last_night: date
) -> bool:
    """Return whether the building has an open `no_data` fault and has sent nothing since.

    Such a building triggers no job, but is included in any that runs.
    """
    fault, machine = schema.fault.c, schema.machine.c
    has_no_data_fault = exists().where(
        fault.state == "open", fault.building == building.name, fault.fault == "no_data"
    )
    query = (
        select(machine.id, machine.caught_up_on)
        .join(schema.evidence)
        .where(machine.building == building.name, has_no_data_fault)
        .where(schema.evidence.c.day == last_night, schema.evidence.c.revision == evidence.NO_DATA_REVISION)
    )
    checksums = dict(connection.execute(query).all())
    try:
        return all(
            equipment.id in checksums
            and checksums[equipment.id]
            == planning.compute_revision_checksum(workspace.cubes.get_revisions(equipment), None)
            for equipment in building.machines
        )
    except InputError, OSError:  # the night job records the reason
        return False
