"""Runs the pipeline for a job: `plan_days` selects its days, and `analyse_plans` runs both stages on them."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import date
from functools import partial

from portfolio.core.equipment import Equipment
from portfolio.storage.jobs.kinds import JobKind
from portfolio.storage.results import catalog, evidence, model_registry
from portfolio.storage.results.model_registry import ModelTimeline
from portfolio.storage.store import StoreUnavailableError
from portfolio_workers.error_messages import WORKER_CRASH_MESSAGE, format_error
from portfolio_workers.jobs import training
from portfolio_workers.jobs.runner import Job
from portfolio_workers.pipeline import assess, planning, track_faults, train
from portfolio_workers.pipeline.assess import DayBatch
from portfolio_workers.pipeline.planning import EquipmentPlan, Revisions
lazy from portfolio_workers.runtime.task_pool import TaskPool

DaySelector = Callable[[Equipment, Revisions, ModelTimeline], list[date]]

ESTIMATED_SECONDS_PER_DAY = 0.01
REMOTE_STORE_THREAD_COUNT = 8  # threads hide a remote store's latency, but only contend on a local disk
MISSING_CUBE_MESSAGE = "its cube is missing from the store; check PORTFOLIO_STORE_URL, or restore it"


def run_backfill_job(job: Job) -> None:
    def select_days(machine: Equipment, revisions: Revisions, _: ModelTimeline) -> list[date]:
        today = planning.get_local_date(machine.timezone, job.now)
        return planning.select_requested_days(revisions, job.row.first_day, job.row.last_day, today)

    analyse_plans(job, plan_days(job, select_days))


def run_single_day_job(job: Job) -> None:
    def select_days(machine: Equipment, revisions: Revisions, _: ModelTimeline) -> list[date]:
        day = job.row.first_day or planning.get_last_complete_day(machine.timezone, job.now)
        today = planning.get_local_date(machine.timezone, job.now)
        return planning.select_requested_days(revisions, day, day, today)

    plans = plan_days(job, select_days)
    analyse_plans(job, plans)
    # The pages open on last night even if it has no data: that is an outage, and must be seen.
    for name in sorted({plan.machine.building for plan in plans}):
        last_night = planning.get_last_complete_day(job.buildings[name].timezone, job.now)
        if job.row.first_day in (None, last_night):
            with job.database.write() as connection:
                catalog.advance_latest_day(connection, name, last_night)


def plan_days(
    job: Job,
    select_days: DaySelector,
    needs_first_model: Callable[[Equipment, Revisions], bool] = lambda *_: False,
    get_last_training_day: Callable[[Equipment], date | None] = lambda _: None,
) -> list[EquipmentPlan]:
    """Return the plan of each of the job's machines, after training those whose models are stale.

    Args:
        select_days: Returns the days to assess. It is called again for a machine that has been trained.
        needs_first_model: Whether to train a machine that has no model in use.
        get_last_training_day: The last day on which a model may be trained; None allows all.
    """
    machines, stale_ids, untrained_ids = job.machines, set(), set()

    def build_plan(timelines: Mapping[str, ModelTimeline], machine: Equipment) -> EquipmentPlan:
        timeline, (revisions, error) = timelines[machine.id], _read_revisions(job, machine)
        if error:
            job.outcome.failures[machine.id] = error
        elif revisions and train.has_stale_model(machine, timeline, revisions):
            stale_ids.add(machine.id)
        elif revisions and timeline.current.model_id is None and needs_first_model(machine, revisions):
            untrained_ids.add(machine.id)
        days = _drop_completed_days(job, machine, select_days(machine, revisions, timeline))
        return EquipmentPlan.from_days(machine, timeline, revisions, days, error)

    def build_plans(machines: Sequence[Equipment]) -> dict[str, EquipmentPlan]:
        with job.database.read() as connection:
            timelines = model_registry.load_timelines(connection)
        with ThreadPoolExecutor(1 if job.workspace.store.is_local else REMOTE_STORE_THREAD_COUNT) as executor:
            return {plan.machine.id: plan for plan in executor.map(partial(build_plan, timelines), machines)}

    plans, failures = build_plans(machines), job.outcome.failures
    if trained := [machine for machine in machines if machine.id in stale_ids or machine.id in untrained_ids]:
        training.train_equipment(job, trained, get_last_training_day, extends_baseline=False)
        stale_ids.clear()
        plans |= build_plans(trained)
    for machine_id in (
        stale_ids & failures.keys()
    ):  # a stale model would report false faults, or miss real ones
        plans[machine_id] = replace(plans[machine_id], error=failures[machine_id])
    return list(plans.values())


def _read_revisions(job: Job, machine: Equipment) -> tuple[Revisions, str | None]:
    """Return a machine's revisions, and an error message if its cube cannot be read."""
    try:
        if revisions := job.workspace.cubes.get_revisions(machine):
            return revisions, None
        message = None
    except StoreUnavailableError:
        raise
    except Exception as error:
        message = format_error(error)
    with job.database.read() as connection:
        assessed = evidence.get_assessment_inputs(connection, machine.id)
    # A missing cube must fail the days that had data, not turn them into days without data.
    days_with_data = [day for day, inputs in assessed.items() if inputs.revision != evidence.NO_DATA_REVISION]
    return dict.fromkeys(days_with_data, 0), message or (MISSING_CUBE_MESSAGE if days_with_data else None)


def _drop_completed_days(job: Job, machine: Equipment, days: list[date]) -> list[date]:
    """A retried job resumes where it stopped. A nightly job selects only outdated days in any case."""
    if not days or job.lease.attempt == 1 or job.kind == JobKind.NIGHT:
        return days
    with job.database.read() as connection:
        return sorted(
            set(days) - evidence.get_days_completed_by_job(connection, job.lease.job_id, machine.id)
        )


def analyse_plans(job: Job, plans: Sequence[EquipmentPlan]) -> None:
    """Assess the planned days, and track each building's faults as soon as all its days are stored."""
    with job.database.read() as connection:
        pending_buildings = evidence.get_pending_start_dates(connection, job.lease.job_id).keys()
    remaining_days: Counter[str] = Counter()
    for plan in plans:
        remaining_days[plan.machine.building] += plan.day_count
    ready_buildings = [
        name for name, count in remaining_days.items() if not count and name in pending_buildings
    ]
    day_count, cost = remaining_days.total(), sum(plan.cost for plan in plans)
    job.outcome.notes.append(_summarize_plans(plans))
    if not day_count and not ready_buildings:
        return
    with (
        job.track_progress("Analysing", day_count) as advance,
        job.open_task_pool(cost * ESTIMATED_SECONDS_PER_DAY, int(cost / planning.MIN_TASK_COST) + 1) as pool,
    ):
        coordinator = _AnalysisCoordinator(job, pool, remaining_days, advance)
        coordinator.submit_tracking(ready_buildings)
        for batches in planning.group_into_tasks(batch for plan in plans for batch in plan.iterate_batches()):
            pool.wait_for_capacity()
            coordinator.submit_assessment(batches)


class _AnalysisCoordinator:
    """Submits stage 2 for a building when its last stage 1 task completes."""

    def __init__(
        self, job: Job, pool: TaskPool, remaining_days: Counter[str], advance: Callable[[int], None]
    ) -> None:
        self._job, self._pool, self._remaining_days, self._advance = job, pool, remaining_days, advance

    def submit_assessment(self, batches: list[DayBatch]) -> None:
        on_result, on_crash = partial(self._on_assessed, batches), partial(self._on_worker_crash, batches)
        self._pool.submit(assess.assess_batches, assess.save_assessments, batches, on_result, on_crash)

    def submit_tracking(self, building_names: Sequence[str]) -> None:
        if buildings := [self._job.buildings[name] for name in building_names]:
            self._pool.write(track_faults.track_building_faults, buildings, self._on_tracked)

    def _on_assessed(self, batches: list[DayBatch], failures: dict[str, str]) -> None:
        self._job.outcome.failures |= failures
        for batch in batches:
            self._remaining_days[batch.machine.building] -= len(batch.revisions)
            self._advance(len(batch.revisions))
        building_names = {batch.machine.building for batch in batches}
        self.submit_tracking(sorted(name for name in building_names if not self._remaining_days[name]))

    def _on_tracked(self, outcome: track_faults.TrackingOutcome) -> None:
        self._job.outcome.failures |= outcome.failures
        self._job.outcome.notes += outcome.notes

    def _on_worker_crash(self, batches: list[DayBatch]) -> None:
        if all(batch.error for batch in batches):
            raise ConnectionError("Dask workers crash on every task, even those that read no data")
        for batch in batches:  # retry one at a time, to find the machine that causes the crash
            self.submit_assessment(
                [batch if len(batches) > 1 else replace(batch, error=WORKER_CRASH_MESSAGE)]
            )


def _summarize_plans(plans: Sequence[EquipmentPlan]) -> str:
    day_count = sum(plan.day_count for plan in plans)
    empty_count = sum(plan.revisions.count(evidence.NO_DATA_REVISION) for plan in plans if not plan.error)
    machine_count = sum(bool(plan.day_count) for plan in plans)
    summary = f"Analysed {day_count:,} equipment-days of {machine_count:,} of {len(plans):,} machines"
    return summary + (f"; {empty_count:,} of those days had no data" if empty_count else "")
