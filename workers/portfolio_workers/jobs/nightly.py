"""The scheduled jobs that keep results and models up to date with the data."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import date, timedelta

from portfolio.core.equipment import Equipment
from portfolio.storage.results import catalog, evidence, model_registry
from portfolio.storage.results.model_registry import ModelTimeline
from portfolio_workers.jobs import training
from portfolio_workers.jobs.runner import Job
from portfolio_workers.pipeline import orchestration, planning
from portfolio_workers.pipeline.planning import ONE_DAY, Revisions


def run_nightly_job(job: Job) -> None:
    """Train new machines, then assess every missing or outdated day up to last night."""
    delay_hours = job.workspace.settings.night_delay_hours
    last_days = {
        name: planning.get_last_complete_day(building.timezone, job.now, delay_hours)
        for name, building in job.buildings.items()
    }
    with job.database.read() as connection:
        states = catalog.load_nightly_states(connection)
    checksums: dict[str, int] = {}

    def select_days(machine: Equipment, revisions: Revisions, timeline: ModelTimeline) -> list[date]:
        state, last = states[machine.id], last_days[machine.building]
        first_new = min(state.last_night, last) + ONE_DAY if state.last_night else last
        was_just_trained = machine.id in checksums
        if machine.id in job.outcome.failures and not was_just_trained:
            return planning.list_days_between(first_new, last)
        checksums[machine.id] = planning.compute_revision_checksum(revisions, last)
        # Usually no earlier day has changed, and the database need not be asked about any of them.
        is_past_unchanged = (
            state.last_night is not None
            and state.analysed_checksum == planning.compute_revision_checksum(revisions, state.last_night)
            and not was_just_trained
        )
        with job.database.read() as connection:
            since = first_new if is_past_unchanged else date.min
            assessed = evidence.get_assessment_inputs(connection, machine.id, since)
        first = first_new if is_past_unchanged else min([first_new, *revisions, *assessed])
        return planning.select_outdated_days(revisions, assessed, timeline, first, last, [first_new])

    def needs_first_model(machine: Equipment, revisions: Revisions) -> bool:
        checksum = planning.compute_revision_checksum(revisions, last_days[machine.building])
        is_trainable = machine.type.has_sensor_model and machine.baseline != ()
        return is_trainable and states[machine.id].training_checksum != checksum

    plans = orchestration.plan_days(job, select_days, needs_first_model, lambda m: last_days[m.building])
    orchestration.analyse_plans(job, plans)
    _record_completed_night(job, last_days, checksums)
    _prune_expired_series(job, last_days)


def run_retraining_job(job: Job) -> None:
    """Retrain the machines that are due. Only analysed days are used, so that known faults are excluded."""
    machines, interval_days = job.machines, job.workspace.settings.retrain_days
    with job.database.read() as connection:
        last_days = model_registry.find_equipment_due_for_training(connection, job.now, interval_days)
    training.train_equipment(job, [m for m in machines if m.id in last_days], lambda m: last_days[m.id])


def _record_completed_night(job: Job, last_days: Mapping[str, date], checksums: Mapping[str, int]) -> None:
    by_building: defaultdict[str, dict[str, int | None]] = defaultdict(dict)
    for machine in job.machines:
        has_failed = machine.id in job.outcome.failures
        by_building[machine.building][machine.id] = None if has_failed else checksums[machine.id]
    for name, day in last_days.items():
        with job.database.write() as connection:
            evidence.lock_buildings(connection, [name], shared=False)
            job.lease.check(connection)
            catalog.record_completed_night(connection, name, day, by_building[name])


def _prune_expired_series(job: Job, last_days: Mapping[str, date]) -> None:
    if retention_days := job.workspace.settings.series_retention_days:
        for machine in job.machines:
            first_kept_day = last_days[machine.building] - timedelta(retention_days - 1)
            with job.database.write() as connection:
                evidence.lock_buildings(connection, [machine.building], shared=False)
                evidence.prune_series(connection, machine.id, first_kept_day)
