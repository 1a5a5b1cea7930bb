"""Training jobs: one Dask task per machine, and one that fine-tunes the classifier on labels."""

import logging
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import date
from functools import partial
from itertools import groupby

from portfolio.core.equipment import Equipment
from portfolio.core.labels import Label
from portfolio.storage.model_files import ModelFiles
from portfolio.storage.results import follow_up, model_registry, training_history
from portfolio.storage.results.evaluations import EquipmentDay
from portfolio.storage.results.model_registry import ModelTimeline, TrainingFailure, TrainingOutcome
from portfolio.storage.store import StoreUnavailableError
from portfolio_workers.error_messages import WORKER_CRASH_MESSAGE, format_error
from portfolio_workers.jobs.runner import Job
from portfolio_workers.pipeline import planning, train
from portfolio_workers.pipeline.assess import read_days
from portfolio_workers.runtime.task_context import CLASSIFIER_OWNER, TaskContext
lazy from portfolio.analysis.baseline_selection import DayHistory
lazy from portfolio.equipment.ahu.classifier_features import Observation
lazy from portfolio_models.classifier.finetuning import finetune_classifier
lazy from portfolio_models.sensors.training import observe_with_model

log = logging.getLogger(__name__)
ESTIMATED_SECONDS_PER_MODEL = 3
EXCLUDED_KINDS = ("sensor", "mechanical")  # days labelled with these are kept out of baselines


@dataclass(frozen=True)
class _LabelledEquipment:
    machine: Equipment
    timeline: ModelTimeline
    labels: list[Label]


@dataclass(frozen=True)
class _FinetuningResult:
    note: str
    model_id: str | None  # None: the classifier in use stays
    days: set[EquipmentDay]


def run_training_job(job: Job) -> None:
    """Train the job's machines, then fine-tune the classifier if there are labels.

    The job's `first_day` is the day from which new models are valid; its `last_day` is the last day used.
    """
    with job.database.read() as connection:
        is_retry = job.lease.attempt > 1
        done_ids = (
            model_registry.get_equipment_trained_since(connection, job.row.created_at) if is_retry else ()
        )
    machines = [machine for machine in job.machines if machine.id not in done_ids]
    train_equipment(job, machines, lambda _: job.row.last_day, valid_from=job.row.first_day)
    _finetune_on_labels(job)


def train_equipment(
    job: Job,
    machines: Sequence[Equipment],
    get_last_day: Callable[[Equipment], date | None],
    *,
    valid_from: date | None = None,
    extends_baseline: bool = True,
) -> None:
    """Train `machines` in parallel, and add their notes and failures to `job.outcome`."""
    if not machines:
        return
    with job.database.read() as connection:
        timelines = model_registry.load_timelines(connection)
        labelled_days = _group_faulty_days(training_history.load_labels(connection))
        repaired_days = _group_faulty_days(follow_up.load_feedback_labels(connection))
        confirmed_days = follow_up.load_confirmed_healthy_days(connection)

    # A machine whose `kind` has changed to one without models may still have some to discard.
    if not (machines := [m for m in machines if m.type.has_sensor_model or timelines[m.id].periods]):
        return

    def build_request(machine: Equipment) -> train.TrainingRequest:
        today = planning.get_local_date(machine.timezone, job.now)
        history = DayHistory(
            faulty=frozenset(repaired_days[machine.id]),
            labelled_faulty=frozenset(labelled_days[machine.id]),
            confirmed_healthy=frozenset(confirmed_days.get(machine.id, ())),
        )
        with job.database.read() as connection:
            last_modelled_day = training_history.get_last_modelled_day(connection, machine.id, today)
            return train.TrainingRequest(
                machine,
                timelines[machine.id],
                history,
                training_history.get_analysed_revisions(connection, machine.id),
                frozenset(training_history.get_faulty_days(connection, machine.id)),
                get_last_day(machine),
                last_modelled_day + planning.ONE_DAY if last_modelled_day else date.min,
                valid_from,
                extends_baseline,
            )

    estimated_seconds = ESTIMATED_SECONDS_PER_MODEL * sum(machine.baseline != () for machine in machines)
    with (
        job.track_progress("Training", len(machines)) as advance,
        job.open_task_pool(estimated_seconds, len(machines)) as pool,
    ):

        def report_outcome(outcome: TrainingOutcome) -> None:
            if isinstance(outcome, TrainingFailure):
                job.outcome.failures[outcome.machine_id] = outcome.note
            elif outcome.note:
                job.outcome.notes.append(f"{outcome.machine_id}: {outcome.note}")
            advance(1)

        for machine in machines:
            crash = TrainingFailure(machine.id, WORKER_CRASH_MESSAGE)
            report_crash = partial(pool.write, train.save_outcome, crash, report_outcome)
            pool.wait_for_capacity()
            pool.submit(
                train.train_machine, train.save_outcome, build_request(machine), report_outcome, report_crash
            )


def _group_faulty_days(labels: Iterable[Label]) -> defaultdict[str, set[date]]:
    days = defaultdict(set)
    for label in labels:
        if label.kind in EXCLUDED_KINDS:
            days[label.equipment].add(label.day)
    return days


def _finetune_on_labels(job: Job) -> None:
    labels_by_machine = defaultdict(list)
    with job.database.read() as connection:
        timelines = model_registry.load_timelines(connection)
        for label in (*training_history.load_labels(connection), *follow_up.load_feedback_labels(connection)):
            if label.day <= (job.row.last_day or date.max):
                labels_by_machine[label.equipment].append(label)
    labelled = [
        _LabelledEquipment(machine, timelines[machine.id], labels_by_machine[machine.id])
        for building in job.buildings.values()
        for machine in building.machines
        if machine.type.classifier and machine.id in labels_by_machine
    ]

    def report_result(result: _FinetuningResult | TrainingFailure) -> None:
        if isinstance(result, TrainingFailure):
            job.outcome.failures[CLASSIFIER_OWNER] = result.note
        else:
            job.outcome.notes.append(f"{CLASSIFIER_OWNER}: {result.note}")

    if labelled:
        report_crash = partial(report_result, TrainingFailure(CLASSIFIER_OWNER, WORKER_CRASH_MESSAGE))
        with job.open_task_pool(ESTIMATED_SECONDS_PER_MODEL, 1) as pool:
            pool.submit(_run_finetuning, _save_classifier, labelled, report_result, report_crash)


def _run_finetuning(
    context: TaskContext, labelled: Sequence[_LabelledEquipment]
) -> _FinetuningResult | TrainingFailure:
    try:
        examples = []
        for item in labelled:
            observations = _observe_labelled_days(context, item)
            examples += [(item.machine, observations[x.day], x) for x in item.labels if x.day in observations]
        result = finetune_classifier(examples)
        files = ModelFiles(context.store_url, CLASSIFIER_OWNER)
        model_id = files.write(result.weights) if result.weights else None
    except StoreUnavailableError:
        raise
    except Exception as error:
        log.info("fine-tuning failed", exc_info=True, extra={"job": context.lease.job_id})
        return TrainingFailure(CLASSIFIER_OWNER, format_error(error))
    return _FinetuningResult(result.reason, model_id, {(x.equipment, x.day) for _, _, x in examples})


def _observe_labelled_days(context: TaskContext, item: _LabelledEquipment) -> dict[date, Observation]:
    """Return the classifier's input for each labelled day with data, under the model valid on that day."""
    machine, observations = item.machine, dict[date, Observation]()
    all_dates = sorted({label.day for label in item.labels}.intersection(context.cubes.list_days(machine)))
    for model_id, group in groupby(all_dates, item.timeline.get_model_id):
        dates, model = list(group), context.load_model(machine.id, model_id) if model_id else None
        days = read_days(context.cubes, machine, dates)
        observations.update(zip(dates, observe_with_model(machine, days, model), strict=True))
    return observations


def _save_classifier(
    context: TaskContext, result: _FinetuningResult | TrainingFailure
) -> _FinetuningResult | TrainingFailure:
    if isinstance(result, _FinetuningResult) and result.model_id:
        with context.database.write() as connection:
            job_id = context.lease.job_id
            model_registry.save_classifier(connection, result.model_id, result.days, job_id, context.now)
            context.lease.check(connection)
    return result
