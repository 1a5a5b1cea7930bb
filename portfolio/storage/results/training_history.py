"""What training knows about past days: stored labels, analysed days and detected faults."""

from collections.abc import Sequence
from datetime import date

from sqlalchemy import Connection, and_, bindparam, func, or_, select

from portfolio.core.labels import Label
from portfolio.storage.database.engine import insert_rows
from portfolio.storage.database.schema import evidence, fault_day, fault_span, label, machine_day

# Faults that remain on days when they are not detected, as do all mechanical faults.
PERSISTENT_FAULTS = ("bias", "drift", "unexplained_change")


def save_labels(connection: Connection, labels: Sequence[Label]) -> None:
    """Store `labels`, replacing any earlier labels of the same equipment-days."""
    if not labels:
        return
    rows = [
        {"machine": x.equipment, "day": x.day, "component": x.component, "fault": x.fault} for x in labels
    ]
    same_day = and_(label.c.machine == bindparam("machine"), label.c.day == bindparam("day"))
    connection.execute(
        label.delete().where(same_day), [{"machine": x.equipment, "day": x.day} for x in labels]
    )
    insert_rows(connection, label, rows)


def load_labels(connection: Connection) -> list[Label]:
    query = select(label).order_by(label.c.id)
    return [Label(x.machine, x.day, x.component, x.fault) for x in connection.execute(query)]


def get_analysed_revisions(connection: Connection, machine_id: str) -> dict[date, int]:
    """Return the data revision behind each day of a machine that both stages completed."""
    query = select(evidence.c.day, evidence.c.revision).where(evidence.c.machine == machine_id)
    same_day = and_(machine_day.c.machine == evidence.c.machine, machine_day.c.day == evidence.c.day)
    query = query.join(machine_day, same_day).where(machine_day.c.status != "failed")
    return dict(connection.execute(query.where(evidence.c.error.is_(None))).all())


def get_last_modelled_day(connection: Connection, machine_id: str, today: date) -> date | None:
    """Return the last day, up to `today`, on which a model assessed the machine."""
    query = select(func.max(evidence.c.day)).where(evidence.c.machine == machine_id, evidence.c.day <= today)
    return connection.scalar(query.where(evidence.c.model_id.is_not(None)))


def get_faulty_days(connection: Connection, machine_id: str) -> set[date]:
    """Return the days on which a machine had a fault that a model must not learn.

    For a persistent fault, that includes the days on which it was open but not detected.
    """
    span = fault_span.c
    is_persistent = or_(span.kind == "mechanical", span.fault.in_(PERSISTENT_FAULTS))
    detected = select(span.day).where(span.machine == machine_id, span.kind == "sensor")
    persistent_spans = select(span.fault_id).where(span.machine == machine_id, is_persistent)
    open_days = select(fault_day.c.day).where(fault_day.c.fault_id.in_(persistent_spans))
    open_days = open_days.where(or_(fault_day.c.is_open, fault_day.c.day == fault_day.c.last_day))
    return set(connection.scalars(detected.union(open_days)))
