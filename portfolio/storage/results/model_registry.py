"""Trained models, and the period of days for which each is valid."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from functools import cache

from sqlalchemy import Connection, and_, false, or_, select

from portfolio.core.findings import ModelCard, Record
from portfolio.storage.database.column_types import nan_to_none
from portfolio.storage.database.engine import insert_rows, upsert_rows
from portfolio.storage.database.follow_up_schema import follow_up_event, verdict_day
from portfolio.storage.database.schema import building, machine, model, model_period, model_score

BaselineSpans = tuple[tuple[int, int], ...]  # epoch seconds, the end exclusive


class ReferenceInputs(Record):
    """What a reference model was trained from. The model is stale once `checksum` no longer matches."""

    baseline: BaselineSpans | None  # the `baseline` setting; None: selected automatically
    first_day: date
    last_day: date
    checksum: int  # of the point map, and of the data from `first_day` to `last_day`


@dataclass(frozen=True)
class ModelPeriod:
    """The model that assesses a machine from `first_day` until the next period begins."""

    first_day: date
    model_id: str | None = None  # None: no model
    reference_id: str | None = None  # the first model of the same baseline
    reference_inputs: ReferenceInputs | None = None  # None with a model: not recorded by release 0.1.0


@dataclass(frozen=True)
class ModelTimeline:
    """The periods of one machine, in order. Before the first there is no model."""

    periods: tuple[ModelPeriod, ...] = ()

    @classmethod
    def from_periods(cls, periods: Iterable[ModelPeriod]) -> ModelTimeline:
        """Build a timeline, dropping each period that does not change the model."""
        kept: list[ModelPeriod] = []
        for period in periods:
            if period.model_id != (kept[-1].model_id if kept else None):
                kept.append(period)
        return cls(tuple(kept))

    @property
    def current(self) -> ModelPeriod:
        return self.periods[-1] if self.periods else ModelPeriod(date.min)

    def get_model_id(self, day: date) -> str | None:
        index = bisect_right(self.periods, day, key=lambda period: period.first_day)
        return self.periods[index - 1].model_id if index else None

    def with_period(self, period: ModelPeriod) -> ModelTimeline:
        """Return the timeline in which `period` applies from its first day on."""
        earlier = (other for other in self.periods if other.first_day < period.first_day)
        return self.from_periods([*earlier, period])


@dataclass(frozen=True)
class TrainingSuccess:
    """A completed training attempt, which may have left `timeline` as it was."""

    machine_id: str
    note: str | None  # None: the stored models were only verified
    data_checksum: int
    timeline: ModelTimeline
    new_cards: Mapping[str, ModelCard]  # by model id


@dataclass(frozen=True)
class TrainingFailure:
    machine_id: str
    note: str


TrainingOutcome = TrainingSuccess | TrainingFailure


def load_timelines(connection: Connection) -> defaultdict[str, ModelTimeline]:
    """Return each machine's timeline by id. A machine without models has an empty one."""
    parse_inputs = cache(ReferenceInputs.model_validate_json)  # the periods of one baseline share theirs
    periods = defaultdict(list)
    for row in connection.execute(select(model_period).order_by(*model_period.primary_key)):
        inputs = parse_inputs(row.reference_inputs) if row.reference_inputs else None
        periods[row.machine].append(ModelPeriod(row.first_day, row.model_id, row.reference_id, inputs))
    return defaultdict(ModelTimeline, {name: ModelTimeline(tuple(own)) for name, own in periods.items()})


def get_classifier_id(connection: Connection) -> str | None:
    """Return the id of the fine-tuned classifier in use, or None for the shipped one."""
    return connection.scalar(select(model.c.id).where(model.c.machine.is_(None), model.c.in_use))


def format_labelled_day(machine_id: str, day: date) -> str:
    """Return the form in which a classifier's `baseline_days` lists a training day."""
    return f"{machine_id} {day}"


def save_classifier(
    connection: Connection, model_id: str, days: Iterable[tuple[str, date]], job_id: int, now: datetime
) -> None:
    """Use a fine-tuned classifier from now on. `days` are the (machine id, day) pairs that it learnt."""
    baseline_days = sorted({format_labelled_day(*day) for day in days})
    _insert_model(connection, None, model_id, baseline_days, job_id, now)
    _set_model_in_use(connection, None, model_id)


def save_training_outcome(
    connection: Connection, outcome: TrainingOutcome, job_id: int, now: datetime
) -> None:
    update_machine = machine.update().where(machine.c.id == outcome.machine_id)
    if isinstance(outcome, TrainingFailure):
        connection.execute(update_machine.values(trained_at=now, training_note=outcome.note, trained_on=None))
        return
    # The next night checks every day, since some may now belong to another model.
    connection.execute(update_machine.values(caught_up_on=None))
    if outcome.note is not None:
        attempt = {"trained_at": now, "training_note": outcome.note, "trained_on": outcome.data_checksum}
        connection.execute(update_machine.values(attempt))
    for model_id, card in outcome.new_cards.items():
        baseline_days = [day.isoformat() for day in card.baseline_days]
        _insert_model(connection, outcome.machine_id, model_id, baseline_days, job_id, now)
        scores = [{name: nan_to_none(value) for name, value in score} for score in card.sensors]
        upsert_rows(connection, model_score, [score | {"model_id": model_id} for score in scores])
    connection.execute(model_period.delete().where(model_period.c.machine == outcome.machine_id))
    rows = [
        vars(period)
        | {"machine": outcome.machine_id}
        | {"reference_inputs": period.reference_inputs and period.reference_inputs.model_dump_json()}
        for period in outcome.timeline.periods
    ]
    insert_rows(connection, model_period, rows)
    _set_model_in_use(connection, outcome.machine_id, outcome.timeline.current.model_id)


def _insert_model(
    connection: Connection,
    machine_id: str | None,
    model_id: str,
    baseline_days: list[str],
    job_id: int,
    now: datetime,
) -> None:
    row = {"id": model_id, "machine": machine_id, "job_id": job_id, "trained_at": now, "in_use": False}
    upsert_rows(connection, model, [row | {"baseline_days": baseline_days}], update=[])


def _set_model_in_use(connection: Connection, machine_id: str | None, model_id: str | None) -> None:
    update = model.update().where(model.c.machine == machine_id)
    connection.execute(update.where(model.c.in_use).values(in_use=False))
    connection.execute(update.where(model.c.id == model_id).values(in_use=True))


def get_equipment_trained_since(connection: Connection, time: datetime) -> set[str]:
    query = select(machine.c.id).where(machine.c.trained_at >= time, machine.c.trained_on.is_not(None))
    return set(connection.scalars(query))


def find_equipment_due_for_training(
    connection: Connection, now: datetime, interval_days: int
) -> dict[str, date]:
    """Return the last analysed night, by machine id, of each machine that is due for retraining.

    A machine is due `interval_days` after its last training (never, if that is 0), and after a user has added
    a false alarm to its baseline.
    """
    is_old = and_(model.c.id.is_not(None), machine.c.trained_at <= now - timedelta(interval_days))
    event = follow_up_event.c
    new_false_alarms = (
        select(event.id)
        .join(verdict_day, verdict_day.c.fault_id == event.fault_id)
        .where(verdict_day.c.machine == machine.c.id, verdict_day.c.joins_baseline)
        .where(or_(machine.c.trained_at.is_(None), event.at > machine.c.trained_at))
    )
    query = (
        select(machine.c.id, building.c.last_night)
        .join_from(machine, building)
        .outerjoin(model, and_(model.c.machine == machine.c.id, model.c.in_use))
        .where(~machine.c.retired, building.c.last_night.is_not(None))
        .where(or_(is_old if interval_days else false(), new_false_alarms.exists()))
    )
    return dict(connection.execute(query).all())
