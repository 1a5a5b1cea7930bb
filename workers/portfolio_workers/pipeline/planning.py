"""Selects the equipment-days that a job assesses, and groups them into tasks."""

from array import array
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import groupby, pairwise
from zoneinfo import ZoneInfo

from portfolio.core.equipment import Equipment
from portfolio.storage.results.evidence import NO_DATA_REVISION, AssessmentInputs
from portfolio.storage.results.model_registry import ModelTimeline
from portfolio_workers.pipeline.assess import DayBatch

Revisions = Mapping[date, int]  # a 31-bit number for each day with data
ONE_DAY = timedelta(1)
CHECKSUM_MODULUS = 2**61 - 1  # a prime that fits a signed 64-bit column
# A longer gap between two days with data is taken for a misdated file, not for an outage.
MAX_DATA_GAP = timedelta(366)

# Costs are in days of data. A task is long enough to amortize Dask's overhead, and short enough for a
# nightly job to overtake a backfill within about a second.
MIN_TASK_COST = 96
MAX_BATCH_COST = 32
EMPTY_DAY_COST = 0.03
EQUIPMENT_LOAD_COST = 3  # opening a machine's cube and model


def get_local_date(timezone: str, now: datetime) -> date:
    return now.astimezone(ZoneInfo(timezone)).date()


def get_last_complete_day(timezone: str, now: datetime, delay_hours: float = 0) -> date:
    """Return the latest local day that ended at least `delay_hours` before `now`."""
    return get_local_date(timezone, now - timedelta(hours=delay_hours)) - ONE_DAY


def list_days_between(first: date, last: date) -> list[date]:
    return [date.fromordinal(ordinal) for ordinal in range(first.toordinal(), last.toordinal() + 1)]


def compute_day_revision(revisions: Revisions, day: date) -> int:
    """Return a number that changes with the data of `day` or of the day before, which holds its lookback."""
    if day not in revisions:
        return NO_DATA_REVISION
    return 1 + (revisions[day] << 31 | revisions.get(day - ONE_DAY, 0))


def compute_revision_checksum(revisions: Revisions, last: date | None, first: date = date.min) -> int:
    """Return one number for a machine's data from `first` to `last`. None includes all later days."""
    last = last or date.max
    terms = (day.toordinal() * (revision + 1) for day, revision in revisions.items() if first <= day <= last)
    return sum(terms) % CHECKSUM_MODULUS


def select_requested_days(
    revisions: Revisions, first: date | None, last: date | None, today: date
) -> list[date]:
    """Return the days of a backfill. An omitted end is the machine's first or last day with data.

    After `today`, only days with data are included.
    """
    past_days = [day for day in revisions if day <= today]
    future_days = [day for day in revisions if max(today + ONE_DAY, first or today) <= day <= (last or day)]
    first, last = first or min(past_days, default=None), last or max(past_days, default=None)
    if first is None or last is None:
        return sorted(future_days)
    return _list_days_outside_long_gaps(past_days, first, min(last, today)) + sorted(future_days)


def select_outdated_days(
    revisions: Revisions,
    assessed: Mapping[date, AssessmentInputs],
    timeline: ModelTimeline,
    first: date,
    last: date,
    known_days: Collection[date] = (),
) -> list[date]:
    """Return the days from `first` to `last` that are missing, failed, or have other data or another model.

    Days that were assessed without a model are not redone for a later one. `known_days` bound long gaps, as
    days with data do.
    """

    def is_current(day: date) -> bool:
        if (inputs := assessed.get(day)) is None or inputs.revision != compute_day_revision(revisions, day):
            return False
        return inputs.model_id in (None, timeline.get_model_id(day))

    days = _list_days_outside_long_gaps({*revisions, *assessed, *known_days}, first, last)
    return [day for day in days if not is_current(day)]


def _list_days_outside_long_gaps(known_days: Iterable[date], first: date, last: date) -> list[date]:
    days = []
    for before, after in pairwise(sorted(known_days)):
        if after - before > MAX_DATA_GAP:
            days += list_days_between(first, min(before, last))
            first = max(first, after)
    return days + list_days_between(first, last)


@dataclass(frozen=True)
class EquipmentPlan:
    """The days of one machine in a job. It uses arrays, since a job holds the plans of the whole fleet."""

    machine: Equipment
    timeline: ModelTimeline
    day_ordinals: Sequence[int]
    revisions: Sequence[int]
    error: str | None = None  # if set, all the days fail with it

    @classmethod
    def from_days(
        cls,
        machine: Equipment,
        timeline: ModelTimeline,
        revisions: Revisions,
        days: Sequence[date],
        error: str | None = None,
    ) -> EquipmentPlan:
        day_revisions = array("q", (compute_day_revision(revisions, day) for day in days))
        return cls(machine, timeline, array("i", (day.toordinal() for day in days)), day_revisions, error)

    @property
    def day_count(self) -> int:
        return len(self.day_ordinals)

    @property
    def cost(self) -> float:
        return _estimate_cost(self.revisions)

    def iterate_batches(self) -> Iterator[DayBatch]:
        days = zip(map(date.fromordinal, self.day_ordinals), self.revisions, strict=True)
        for model_id, period_days in groupby(days, lambda item: self.timeline.get_model_id(item[0])):
            revisions: dict[date, int] = {}
            cost = 0.0
            for day, revision in period_days:
                revisions[day] = revision
                cost += EMPTY_DAY_COST if revision == NO_DATA_REVISION else 1
                if cost >= MAX_BATCH_COST:
                    yield DayBatch(self.machine, model_id, revisions, self.error)
                    revisions, cost = {}, 0.0
            if revisions:
                yield DayBatch(self.machine, model_id, revisions, self.error)


def group_into_tasks(batches: Iterable[DayBatch]) -> Iterator[list[DayBatch]]:
    task: list[DayBatch] = []
    cost = 0.0
    for batch in batches:
        task.append(batch)
        cost += _estimate_cost(list(batch.revisions.values()))
        if cost >= MIN_TASK_COST:
            yield task
            task, cost = [], 0.0
    if task:
        yield task


def _estimate_cost(revisions: Sequence[int]) -> float:
    empty_count = revisions.count(NO_DATA_REVISION)
    data_count = len(revisions) - empty_count
    return EMPTY_DAY_COST * empty_count + (data_count + EQUIPMENT_LOAD_COST if data_count else 0)
