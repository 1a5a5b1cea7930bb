"""Stage 1: computes the evidence of each equipment-day from its cube, independently of all other days."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import batched

from portfolio.analysis.evidence import Evidence
from portfolio.core.equipment import Equipment
from portfolio.core.timeseries import LOOKBACK_SECONDS, DayWindow, get_day_bounds
from portfolio.storage.results import evidence
from portfolio.storage.results.evidence import NO_DATA_REVISION, AssessedDay
from portfolio.storage.store import StoreUnavailableError
from portfolio.storage.telemetry.cube_store import CubeStore
from portfolio_workers.error_messages import format_error
from portfolio_workers.runtime.task_context import TaskContext
lazy from portfolio_models.sensors.training import assess_with_model

log = logging.getLogger(__name__)
MAX_SAMPLES_PER_BATCH = 50_000  # in one call of the networks
MAX_DAYS_PER_READ = 32
EMPTY_EVIDENCE_JSON = Evidence().model_dump_json()


@dataclass(frozen=True)
class DayBatch:
    """Days of one machine that share a model."""

    machine: Equipment
    model_id: str | None
    revisions: Mapping[date, int]  # taken before the data are read, so a concurrent ingest is noticed later
    error: str | None = None  # if set, the days are recorded as failed without being read


def assess_batches(context: TaskContext, batches: Sequence[DayBatch]) -> list[AssessedDay]:
    return [day for batch in batches for day in _assess_batch(context, batch)]


def save_assessments(context: TaskContext, days: Sequence[AssessedDay]) -> dict[str, str]:
    """Commit `days`, and return the error of each machine that failed."""
    with context.database.write() as connection:
        evidence.save_assessed_days(connection, context.lease, days)
    return {day.machine: day.error for day in days if day.error}


def read_days(cubes: CubeStore, machine: Equipment, dates: Sequence[date]) -> list[DayWindow]:
    """Read `dates`, which must be in order, each with its lookback. Nearby days share one read."""
    days: list[DayWindow] = []
    while remaining := dates[len(days) : len(days) + MAX_DAYS_PER_READ]:
        nearby = [day for day in remaining if day - remaining[0] < timedelta(MAX_DAYS_PER_READ)]
        start, _ = get_day_bounds(nearby[0], machine.timezone)
        _, end = get_day_bounds(nearby[-1], machine.timezone)
        trend = cubes.read(machine, start - LOOKBACK_SECONDS, end)
        if trend is None:
            raise FileNotFoundError(f"the cube of {machine.id} is missing; do all workers share the store?")
        days += [DayWindow.from_trend(trend, day, machine.timezone) for day in nearby]
    return days


def _assess_batch(context: TaskContext, batch: DayBatch) -> list[AssessedDay]:
    machine = batch.machine
    if batch.error:
        return [_build_failed_day(machine, day, batch.error) for day in batch.revisions]
    empty_days = [
        AssessedDay(machine.building, machine.id, day, EMPTY_EVIDENCE_JSON, revision)
        for day, revision in batch.revisions.items()
        if revision == NO_DATA_REVISION
    ]
    dates = [day for day, revision in batch.revisions.items() if revision != NO_DATA_REVISION]
    return sorted(empty_days + _assess_with_error_isolation(context, batch, dates), key=lambda day: day.day)


def _assess_with_error_isolation(
    context: TaskContext, batch: DayBatch, dates: Sequence[date]
) -> list[AssessedDay]:
    """Assess `dates` together; after an error, one at a time, so that only the bad day fails."""
    try:
        return list(_assess_days(context, batch, dates)) if dates else []
    except StoreUnavailableError:
        raise
    except Exception as error:
        if len(dates) > 1:
            return [result for day in dates for result in _assess_with_error_isolation(context, batch, [day])]
        log_fields = {"job": context.lease.job_id, "machine": batch.machine.id, "day": dates[0]}
        log.info("analysis failed", exc_info=True, extra=log_fields)
        return [_build_failed_day(batch.machine, dates[0], format_error(error))]


def _build_failed_day(machine: Equipment, day: date, error: str) -> AssessedDay:
    body = Evidence.from_failure(error).model_dump_json()
    return AssessedDay(machine.building, machine.id, day, body, error=error)


def _assess_days(context: TaskContext, batch: DayBatch, dates: Sequence[date]) -> Iterator[AssessedDay]:
    machine = batch.machine
    model = context.load_model(machine.id, batch.model_id) if batch.model_id else None
    classifier = context.load_classifier()
    all_days = read_days(context.cubes, machine, dates)
    days_per_call = max(MAX_SAMPLES_PER_BATCH // max(len(all_days[0].trend), 1), 1)
    for days in batched(all_days, days_per_call, strict=False):
        for day, assessment in zip(days, assess_with_model(machine, days, model, classifier), strict=True):
            yield AssessedDay(
                machine.building,
                machine.id,
                day.date,
                assessment.evidence.model_dump_json(),
                batch.revisions[day.date],
                model_id=batch.model_id,
                classifier_id=context.classifier_id,
                series=assessment.series,
            )
