"""Faults as work orders, for spreadsheets and ticket systems."""

import io
from collections.abc import Iterable, Sequence
from datetime import date, datetime
from typing import Any, Literal
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field
from sqlalchemy import Connection, Row

from portfolio.core.csv_writer import write_csv
from portfolio.core.findings import Kind
from portfolio.reporting.formatter import Formatter, compute_yearly_saving
from portfolio.reporting.queries.faults import FaultQueries, FaultRows
from portfolio.reporting.queries.repairs import Repair, RepairOutcome, get_latest_repairs
from portfolio.storage.results.follow_up import load_events_by_fault

_COPIED_COLUMNS = (
    "building",
    "is_open",
    "kind",
    "component",
    "fault",
    "assignee",
    "snoozed_until",
    "repaired_on",
)


class WorkOrder(BaseModel):
    """A fault and the work on it. Sentences are in the site's units."""

    fault_id: str = Field(description="Stays the same through backfills and retraining.")
    building: str
    equipment: list[str]
    title: str
    why: str
    check_on_site: str
    alternative: str | None
    cost_a_day: float | None = Field(description="The mean over the days detected. Null is unknown.")
    cost_so_far: float | None
    hours_off_setpoint_a_day: float | None
    start: datetime
    last_seen: date
    is_open: bool
    kind: Kind
    component: str
    fault: str
    confidence: float
    status: Literal["open", "acknowledged", "repaired", "false_alarm"]
    assignee: str | None
    snoozed_until: date | None
    repaired_on: date | None = Field(description="The day of the latest repair.")
    repair: RepairOutcome | None = Field(description="Whether the latest repair held.")
    url: str | None
    notes: str = Field(description="Every note, oldest first, each on a new line after its date and author.")
    saving_a_year: float | None = Field(description="For an opportunity: its cost so far, scaled to a year.")


def build_work_orders(
    connection: Connection, formatter: Formatter, rows: FaultRows, day: date = date.max
) -> list[WorkOrder]:
    """Return a work order for each of `rows`, with repairs judged on the results up to `day`."""
    repairs = get_latest_repairs(connection, rows, day)
    events = load_events_by_fault(connection, [row.id for row in rows])
    return [_build_work_order(formatter, row, repairs.get(row.id), events[row.id]) for row in rows]


def _build_work_order(
    formatter: Formatter, row: Row[Any], repair: Repair | None, events: Sequence[Row[Any]]
) -> WorkOrder:
    def round_value(value: float | None) -> float | None:
        return None if value is None else round(value, 2)

    zone = ZoneInfo(formatter.get_timezone(row.building))
    notes = [
        f"{event.at.astimezone(zone).date()} {event.actor}: {event.note}"
        for event in reversed(events)
        if event.note
    ]
    return WorkOrder(
        fault_id=row.id,
        equipment=[machine_id.partition("/")[2] for machine_id in row.machines],
        title=formatter.format_title(row),
        why=formatter.convert_units(row.why, row.machine, row.component),
        check_on_site=formatter.convert_units(row.action, row.machine, row.component),
        alternative=formatter.format_alternative(row),
        cost_a_day=round_value(row.cost_a_day),
        cost_so_far=round_value(row.total_cost),
        hours_off_setpoint_a_day=round_value(row.hours_off_setpoint),
        start=row.start_time.astimezone(zone),
        last_seen=row.last_day,
        confidence=round(row.confidence, 2),
        status=row.status or "open",
        repair=repair.outcome if repair else None,
        url=formatter.build_url("faults", row.id),
        notes="\n".join(notes),
        saving_a_year=round_value(compute_yearly_saving(row)),
        **{name: getattr(row, name) for name in _COPIED_COLUMNS},
    )


def list_outstanding_work_orders(queries: FaultQueries, day: date | None) -> list[WorkOrder]:
    """Return the faults that need a visit after `day`. Those whose repair awaits data do not."""
    if day is None:
        return []
    orders = build_work_orders(queries.connection, queries.formatter, queries.list_actionable(day), day)
    return [order for order in orders if order.repair != "waiting"]


def format_csv(orders: Iterable[WorkOrder]) -> str:
    """Return CSV text with a byte-order mark, without which Excel misreads degree signs."""
    rows = ((dict(order) | {"equipment": ", ".join(order.equipment)}).values() for order in orders)
    text = io.StringIO()
    write_csv(text, map(list, (WorkOrder.model_fields, *rows)))
    return "\ufeff" + text.getvalue()
