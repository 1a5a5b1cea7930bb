"""A machine's models, their scores and its sensitivity."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import Connection, Row, exists, func, select

from portfolio.storage.database.engine import build_in_clause
from portfolio.storage.database.follow_up_schema import machine_setting
from portfolio.storage.database.schema import machine, model, model_period, model_score

MAX_MODELS = 6


@dataclass(frozen=True)
class ModelSummary:
    row: Row[Any]  # of `model`, with `valid_from`: `date.min` for the first model, None if it is unused
    baseline_days: list[date]


@dataclass(frozen=True)
class TrainingSummary:
    note: str  # the outcome of the last training attempt
    models: list[ModelSummary]  # the model in use, then the newest
    omitted_model_count: int
    scores: Sequence[Row[Any]]  # of the model in use, one row for each sensor
    setting: Row[Any] | None  # the sensitivity set in the web app


def load_training_summary(connection: Connection, machine_id: str) -> TrainingSummary:
    valid_from = select(func.min(model_period.c.first_day)).where(
        model_period.c.machine == machine_id, model_period.c.model_id == model.c.id
    )
    model_query = select(
        model, valid_from.scalar_subquery().label("valid_from"), func.count().over().label("total")
    )
    model_query = model_query.where(model.c.machine == machine_id)
    model_query = model_query.order_by(model.c.in_use.desc(), model.c.trained_at.desc()).limit(MAX_MODELS)
    model_rows = connection.execute(model_query).all()
    score_query = select(model_score).join(model).where(model.c.machine == machine_id, model.c.in_use)
    return TrainingSummary(
        note=connection.scalar(select(machine.c.training_note).where(machine.c.id == machine_id)) or "",
        models=[ModelSummary(row, sorted(map(date.fromisoformat, row.baseline_days))) for row in model_rows],
        omitted_model_count=model_rows[0].total - len(model_rows) if model_rows else 0,
        scores=connection.execute(score_query.order_by(model_score.c.point)).all(),
        setting=connection.execute(select(machine_setting).filter_by(machine=machine_id)).first(),
    )


def has_training_attempt(connection: Connection, machine_ids: Sequence[str]) -> bool:
    is_trained = exists().where(build_in_clause(machine.c.id, machine_ids), machine.c.trained_at.is_not(None))
    return bool(connection.scalar(select(is_trained)))
