"""Whether each repair held, judged on the days after it."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import date, timedelta
from typing import Any, Literal

from sqlalchemy import ColumnElement, Connection, Row, Select, exists, func, or_, select

from portfolio.storage.database.engine import build_in_clause
from portfolio.storage.database.follow_up_schema import follow_up, repair
from portfolio.storage.database.schema import building_day, fault, fault_day, fault_span, machine_day

RECURRENCE_WINDOW = timedelta(30)  # a fault that returns within this period means that the repair failed
OFFSET_FAULTS = ("bias", "drift")  # one defect of a sensor, under two names
RepairOutcome = Literal["waiting", "confirmed", "reopened", "withdrawn"]


@dataclass(frozen=True)
class Repair:
    """One repair, judged on the days after `day`, up to the next repair of the same fault."""

    fault: Row[Any]
    day: date
    outcome: RepairOutcome
    next_repair_day: date | None = None
    recurrence_day: date | None = None  # when the fault was first detected again
    recurrence_id: str | None = None  # set if it was detected again under a new id
    running_day_count: int = 0  # assessed running days after the repair and before any recurrence
    saving: float | None = None  # the fault's mean daily cost times `running_day_count`


@dataclass(frozen=True)
class RepairList:
    total: int
    repairs: list[Repair]

    @property
    def omitted_count(self) -> int:
        return self.total - len(self.repairs)


def load_recent_repairs(
    connection: Connection, day: date, buildings: Collection[str], limit: int
) -> RepairList:
    """Return the repairs of the `RECURRENCE_WINDOW` before `day`, latest first, as known after `day`."""
    is_recent = repair.c.repaired_on >= max(day, date.min + RECURRENCE_WINDOW) - RECURRENCE_WINDOW
    query = _select_repairs(day).where(is_recent, fault.c.merged_into.is_(None))
    query = query.where(fault.c.building.in_(buildings)) if buildings else query
    query = query.where(repair.c.repaired_on <= _get_last_visible_day(connection, day, buildings))
    total = connection.scalar(query.with_only_columns(func.count()).order_by(None)) or 0
    return RepairList(total, _evaluate_repairs(connection, query.limit(limit), day) if total else [])


def list_repairs(connection: Connection, limit: int, offset: int) -> list[Repair]:
    query = _select_repairs(date.max).where(fault.c.merged_into.is_(None))
    return _evaluate_repairs(connection, query.limit(limit).offset(offset), date.max)


def list_fault_repairs(connection: Connection, fault_id: str) -> list[Repair]:
    """Return all repairs of one fault, latest first."""
    return _evaluate_repairs(connection, _select_repairs(date.max).where(fault.c.id == fault_id), date.max)


def get_latest_repairs(
    connection: Connection, faults: Collection[Row[Any]], day: date = date.max
) -> dict[str, Repair]:
    """Return, by fault id, the latest repair of each of `faults` that has one, as known after `day`."""
    repaired_faults = [row for row in faults if row.repaired_on]
    if not repaired_faults:
        return {}
    last_day = _get_last_visible_day(connection, day, {row.building for row in repaired_faults})
    query = _select_repairs(day).where(
        build_in_clause(fault.c.id, (row.id for row in repaired_faults)), repair.c.repaired_on <= last_day
    )
    return {each.fault.id: each for each in reversed(_evaluate_repairs(connection, query, day))}


def _select_repairs(as_of: date) -> Select:
    """Select repairs with their faults' columns, latest first, except repairs of false alarms."""
    later = repair.alias()
    next_repair_day = select(func.min(later.c.repaired_on)).where(
        later.c.fault_id == repair.c.fault_id,
        later.c.repaired_on > repair.c.repaired_on,
        later.c.repaired_on <= as_of,
    )
    return (
        select(fault, repair.c.repaired_on, next_repair_day.scalar_subquery().label("next_repair_day"))
        .join_from(repair, fault, repair.c.fault_id == fault.c.id)
        .join(follow_up, follow_up.c.fault_id == repair.c.fault_id)
        .where(follow_up.c.status == "repaired")
        .order_by(repair.c.repaired_on.desc(), fault.c.id)
    )


def _evaluate_repairs(connection: Connection, repair_query: Select, as_of: date) -> list[Repair]:
    """Evaluate the repairs of `repair_query` on results up to `as_of`."""
    repairs = repair_query.subquery("repairs")

    def is_in_period(day: ColumnElement[date], source: Any) -> ColumnElement[bool]:
        # The repair's own day counts neither way: the fault may have been detected that morning.
        return (day > source.c.repaired_on) & (day <= func.coalesce(source.c.next_repair_day, as_of))

    redetection_day = select(func.min(fault_span.c.day)).where(
        fault_span.c.fault_id == repairs.c.id, ~fault_span.c.presumed, is_in_period(fault_span.c.day, repairs)
    )
    later = fault.alias("later")
    successor = (
        select(later.c.id)
        .where(later.c.machine == repairs.c.machine, is_in_period(later.c.first_day, repairs))
        .where(later.c.id != repairs.c.id, later.c.state != "withdrawn", _is_same_defect(later, repairs))
        .where(~exists().where(follow_up.c.fault_id == later.c.id, follow_up.c.status == "false_alarm"))
        .order_by(later.c.first_day, later.c.id)
        .limit(1)
    )
    recurrences = select(
        repairs,
        redetection_day.scalar_subquery().label("redetection_day"),
        successor.scalar_subquery().label("successor_id"),
        successor.with_only_columns(later.c.first_day).scalar_subquery().label("successor_day"),
    ).cte("recurrences").prefix_with("MATERIALIZED")  # fmt: skip

    def precedes_recurrence(day: ColumnElement[date]) -> list[ColumnElement[bool]]:
        recurrence_days = recurrences.c["redetection_day", "successor_day"]
        return [day < func.coalesce(recurrence_day, date.max) for recurrence_day in recurrence_days]

    running_day_count = select(func.count()).where(
        machine_day.c.machine == recurrences.c.machine,
        machine_day.c.status.in_(("healthy", "faulty")),
        is_in_period(machine_day.c.day, recurrences),
        *precedes_recurrence(machine_day.c.day),
    )
    is_open = (
        select(fault_day.c.is_open)
        .where(fault_day.c.fault_id == recurrences.c.id, *precedes_recurrence(fault_day.c.day))
        .where(fault_day.c.day <= func.coalesce(recurrences.c.next_repair_day, as_of))
        .order_by(fault_day.c.day.desc())
        .limit(1)
    )
    query = select(
        recurrences,
        running_day_count.scalar_subquery().label("running_day_count"),
        is_open.scalar_subquery().label("was_open"),
    ).order_by(recurrences.c.repaired_on.desc(), recurrences.c.id)
    return [_evaluate_repair(row) for row in connection.execute(query)]


def _is_same_defect(later: Any, repaired: Any) -> ColumnElement[bool]:
    """A valve that sticks and then leaks has one defect. A sensor's bias and its dropout are unrelated."""
    is_same_mode = or_(
        later.c.fault == repaired.c.fault,
        later.c.kind == "mechanical",
        later.c.fault.in_(OFFSET_FAULTS) & repaired.c.fault.in_(OFFSET_FAULTS),
    )
    return (later.c.kind == repaired.c.kind) & (later.c.component == repaired.c.component) & is_same_mode


def _evaluate_repair(row: Row[Any]) -> Repair:
    if row.state == "withdrawn":
        return Repair(row, row.repaired_on, "withdrawn")
    recurrence_day = min(filter(None, (row.redetection_day, row.successor_day)), default=None)
    recurrence_id = row.successor_id if recurrence_day != row.redetection_day else None
    outcome: RepairOutcome = "waiting"
    if recurrence_day and (row.was_open or recurrence_day <= row.repaired_on + RECURRENCE_WINDOW):
        outcome = "reopened"
    elif not row.was_open and row.running_day_count:
        outcome = "confirmed"
    has_saving = outcome == "confirmed" and row.total_cost is not None
    saving = row.total_cost / row.days_seen * row.running_day_count if has_saving else None
    return Repair(
        row,
        row.repaired_on,
        outcome,
        row.next_repair_day,
        recurrence_day,
        recurrence_id,
        row.running_day_count,
        saving,
    )


def _get_last_visible_day(connection: Connection, day: date, buildings: Collection[str]) -> date:
    """Return the date of the last repair to show with `day`: a past day hides later repairs."""
    later_days = exists().where(building_day.c.day > day)
    later_days = later_days.where(building_day.c.building.in_(buildings)) if buildings else later_days
    return day if day == date.max or connection.scalar(select(later_days)) else date.max
