"""Reads the stored results of labelled equipment-days, and stores their scores."""

from collections.abc import Collection
from datetime import date
from typing import Any

from sqlalchemy import Connection, Row, Table, select

from portfolio.core.findings import Finding
from portfolio.storage.database import schema
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.results import model_registry

EquipmentDay = tuple[str, date]  # a machine id and a local day

_FINDING_COLUMNS = ("kind", "component", "fault", "magnitude", "confidence", "presumed")


def get_statuses(connection: Connection, days: Collection[EquipmentDay]) -> dict[EquipmentDay, str]:
    return {(row.machine, row.day): row.status for row in _get_rows(connection, schema.machine_day, days)}


def get_findings(connection: Connection, days: Collection[EquipmentDay]) -> dict[EquipmentDay, list[Finding]]:
    """Return the findings of each of `days` that is healthy or faulty. A healthy day has none."""
    statuses = get_statuses(connection, days)
    findings: dict[EquipmentDay, list[Finding]] = {
        day: [] for day, status in statuses.items() if status in ("healthy", "faulty")
    }
    for row in _get_rows(connection, schema.fault_span, days):
        if statuses[row.machine, row.day] == "faulty":
            times = {"start": int(row.start_time.timestamp()), "end": int(row.end_time.timestamp())}
            columns = {name: getattr(row, name) for name in _FINDING_COLUMNS}
            findings[row.machine, row.day].append(Finding.model_validate(columns | times))
    return findings


def count_training_days(connection: Connection, days: Collection[EquipmentDay]) -> int:
    """Count the `days` that were assessed by a model or classifier that was trained on them."""
    rows, model = _get_rows(connection, schema.evidence, days), schema.model
    model_ids = {model_id for row in rows for model_id in (row.model_id, row.classifier_id) if model_id}
    models = connection.execute(select(model).where(model.c.id.in_(model_ids)))
    training_days = {row.id: set(row.baseline_days) for row in models}
    return sum(
        str(row.day) in training_days.get(row.model_id, ())
        or model_registry.format_labelled_day(row.machine, row.day)
        in training_days.get(row.classifier_id, ())
        for row in rows
    )


def count_outdated_days(connection: Connection, days: Collection[EquipmentDay]) -> int:
    """Count the `days` with data that a backfill would assess with another model or classifier."""
    timelines = model_registry.load_timelines(connection)
    classifier_id = model_registry.get_classifier_id(connection)
    return sum(
        (row.model_id, row.classifier_id) != (timelines[row.machine].get_model_id(row.day), classifier_id)
        for row in _get_rows(connection, schema.evidence, days)
        if row.revision
    )


def save_evaluation(connection: Connection, labels_file_name: str, scores: dict[str, Any]) -> None:
    row = {"evaluated_at": get_utc_now(), "labels": labels_file_name, "scores": scores}
    connection.execute(schema.evaluation.insert().values(row))


def _get_rows(connection: Connection, table: Table, days: Collection[EquipmentDay]) -> list[Row[Any]]:
    machine_ids, dates = zip(*days, strict=True)
    query = select(table).where(table.c.machine.in_(set(machine_ids)))
    rows = connection.execute(query.where(table.c.day.between(min(dates), max(dates))))
    return [row for row in rows if (row.machine, row.day) in days]
