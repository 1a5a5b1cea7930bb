"""Stores the output of stage 2: replaces a building's results from one day on, in one transaction."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from datetime import date
from typing import Any
from zoneinfo import ZoneInfo

from sqlalchemy import ColumnElement, Connection, Table, func, or_, select

from portfolio.core.equipment import Building
from portfolio.core.findings import Correction, DailyResult, FaultSpan, Impact
from portfolio.storage.database.column_types import get_utc_now, nan_to_none, to_utc_datetime
from portfolio.storage.database.engine import build_in_clause, insert_rows, upsert_rows
from portfolio.storage.database.follow_up_schema import follow_up, follow_up_event
from portfolio.storage.database.schema import (
    STATUSES,
    building_day,
    correction,
    fault,
    fault_day,
    fault_span,
    machine,
    machine_day,
    unfolded,
)
from portfolio.storage.results import fault_records
from portfolio.storage.results.fault_records import BuildingDayResults, FaultSnapshot
from portfolio.storage.results.follow_up import merge_follow_up

INSERT_BATCH_SIZES = {machine_day: 5000, building_day: 200, correction: 100}
SYSTEM_ACTOR = "portfolio"
EVENT_NOTES = {
    "withdrawn": "Its days were analysed again, and it is no longer found.",
    "restored": "Its days were analysed again, and it is found again.",
}


class ResultWriter:
    """Call `add_day` for each day from `first_day` on, in order, and then `finish`.

    The results of retired machines, and the faults that only they have, are left as they are.

    Attributes:
        initial_state: The `BuildingState` before `first_day` as JSON, or None if there is no earlier day.
        withdrawn_faults: After `finish`, the faults with follow-up that are no longer found.
    """

    def __init__(self, connection: Connection, building: Building, first_day: date) -> None:
        self._connection, self._building, self._first_day = connection, building, first_day
        self._active_ids = frozenset(m.id for m in building.machines)
        machine_ids = select(machine.c.id).where(machine.c.building == building.name)
        self._retired_ids = frozenset(connection.scalars(machine_ids)) - self._active_ids
        self._is_writable = ~build_in_clause(fault.c.id, self._find_retired_fault_ids())
        self._buffers: dict[Table, list[dict[str, Any]]] = defaultdict(list)
        self._days: list[BuildingDayResults] = []
        self.withdrawn_faults: list[FaultSnapshot] = []
        query = select(building_day.c.day, building_day.c.memory)
        query = query.where(building_day.c.building == building.name).order_by(building_day.c.day.desc())
        previous = connection.execute(query.limit(1)).first()
        if previous and previous.day >= first_day:
            self._delete_results()
            previous = connection.execute(query.limit(1)).first()
        self.initial_state: str | None = previous.memory if previous else None

    def add_day(
        self, day: date, results: Mapping[str, DailyResult], model_ids: Mapping[str, str | None], state: str
    ) -> None:
        """Add `results` and `model_ids`, both by machine id, and the `BuildingState` after `day` as JSON."""
        for machine_id, result in results.items():
            row = {"machine": machine_id, "day": day, "model_id": model_ids[machine_id]}
            self._buffer_row(machine_day, row | dict(result.coverage))
        counts = Counter(result.coverage.status for result in results.values())
        row = {"building": self._building.name, "day": day, "memory": state}
        self._buffer_row(building_day, row | {status: counts[status] for status in STATUSES})
        tracked_ids = {name for name, result in results.items() if result.coverage.status != "failed"}
        with_faults = {name: result for name, result in results.items() if result.spans or result.open_keys}
        untracked_ids = (self._active_ids | self._retired_ids) - tracked_ids - with_faults.keys()
        self._days.append(BuildingDayResults(day, untracked_ids, with_faults))

    def add_correction(self, machine_id: str, day: date, values: Correction) -> None:
        samples = {"corrected": values.corrected, "band": values.band, "method": values.method}
        self._buffer_row(correction, {"machine": machine_id, "day": day, "point": values.point} | samples)

    def finish(self) -> None:
        for table, rows in self._buffers.items():
            insert_rows(self._connection, table, rows)
        ids_by_key = self._write_faults()
        span_rows = [
            {"machine": machine_id, "day": day.day, "position": position, "fault_id": ids_by_key[span.key]}
            | self._build_span_columns(span)
            for day in self._days
            for machine_id, result in day.results.items()
            for position, span in enumerate(result.spans)
        ]
        insert_rows(self._connection, fault_span, span_rows)
        self._delete_from_first_day(unfolded, unfolded.c.building == self._building.name)

    def _find_retired_fault_ids(self) -> list[str]:
        if not self._retired_ids:
            return []
        query = select(fault.c.id, fault.c.machines).where(fault.c.machine.in_(self._retired_ids))
        return [
            row.id for row in self._connection.execute(query) if self._retired_ids.issuperset(row.machines)
        ]

    def _buffer_row(self, table: Table, row: dict[str, Any]) -> None:
        self._buffers[table].append(row)
        if len(self._buffers[table]) >= INSERT_BATCH_SIZES[table]:
            insert_rows(self._connection, table, self._buffers.pop(table))

    def _delete_results(self) -> None:
        name = self._building.name
        for table in (fault_span, correction, machine_day):
            self._delete_from_first_day(table, table.c.machine.in_(self._active_ids))
        fault_ids = select(fault.c.id).where(fault.c.building == name, self._is_writable)
        self._delete_from_first_day(
            fault_day, fault_day.c.building == name, fault_day.c.fault_id.in_(fault_ids)
        )
        self._delete_from_first_day(building_day, building_day.c.building == name)

    def _delete_from_first_day(self, table: Table, *conditions: ColumnElement[bool]) -> None:
        self._connection.execute(table.delete().where(*conditions, table.c.day >= self._first_day))

    def _write_faults(self) -> dict[str, str]:
        """Write `fault` and `fault_day`, and return the fault ids by key."""
        keys = {span.key for day in self._days for result in day.results.values() for span in result.spans}
        stored = self._load_affected_faults(keys)
        previous = self._load_previous_snapshots([row["id"] for row in stored])
        snapshots = [
            row | {"machine": min(self._active_ids.intersection(row["machines"]) or row["machines"])}
            for row in fault_records.compute_snapshots(self._building.name, previous, self._days)
        ]
        latest = {row["key"]: row for row in (*previous, *snapshots)}

        ids_by_key = {row["key"]: row["fault_id"] for row in previous}
        replaced = _exclude_faults(stored, ids_by_key.values())
        new = [row for key, row in latest.items() if key not in ids_by_key]
        ids_by_key |= fault_records.assign_fault_ids(new, replaced, self._is_id_taken)
        current = [_build_fault_row(ids_by_key[key], row) for key, row in latest.items()]
        upsert_rows(self._connection, fault, current)
        self._withdraw_faults(_exclude_faults(replaced, ids_by_key.values()), current)
        withdrawn_ids = {row["id"] for row in stored if row["state"] == "withdrawn"}
        self._log_events("restored", withdrawn_ids.intersection(ids_by_key.values()))
        day_rows = [row | {"fault_id": ids_by_key[row["key"]]} for row in snapshots]
        insert_rows(self._connection, fault_day, day_rows)
        return ids_by_key

    def _is_id_taken(self, fault_id: str) -> bool:
        return self._connection.scalar(select(fault.c.id).where(fault.c.id == fault_id)) is not None

    def _withdraw_faults(self, faults: list[FaultSnapshot], current: list[FaultSnapshot]) -> None:
        """Mark `faults` as withdrawn. Follow-up moves to a `current` fault that overlaps, if there is one."""
        pairs = fault_records.rank_matching_pairs(current, faults)
        successor_ids = {old["id"]: successor["id"] for successor, old in reversed(pairs)}
        rows = [
            row
            | {"state": "withdrawn", "cleared_day": None}
            | {"merged_into": successor_ids.get(row["id"], row["merged_into"])}
            for row in faults
        ]
        upsert_rows(self._connection, fault, rows)
        for row in faults:
            if (successor_id := successor_ids.get(row["id"])) and row["merged_into"] != successor_id:
                merge_follow_up(self._connection, row["id"], successor_id)
        dropped = {r["id"]: r for r in faults if r["state"] != "withdrawn" and r["id"] not in successor_ids}
        self.withdrawn_faults = [dropped[fault_id] for fault_id in self._log_events("withdrawn", dropped)]

    def _log_events(self, action: str, fault_ids: Iterable[str]) -> list[str]:
        """Log `action` on each of `fault_ids` with follow-up, except false alarms. Return their ids."""
        if not (fault_ids := list(fault_ids)):
            return []
        query = select(follow_up.c.fault_id).where(build_in_clause(follow_up.c.fault_id, fault_ids))
        logged_ids = sorted(self._connection.scalars(query.where(follow_up.c.status != "false_alarm")))
        event = {"at": get_utc_now(), "actor": SYSTEM_ACTOR, "action": action, "note": EVENT_NOTES[action]}
        rows = [event | {"fault_id": fault_id, "detail": ""} for fault_id in logged_ids]
        insert_rows(self._connection, follow_up_event, rows)
        return logged_ids

    def _load_affected_faults(self, keys: Iterable[str]) -> list[FaultSnapshot]:
        """Return the stored faults that the new days may continue, clear or replace."""
        is_affected = or_(
            fault.c.state == "open",
            func.coalesce(fault.c.cleared_day, fault.c.last_day) >= self._first_day,
            build_in_clause(fault.c.key, keys),
        )
        query = select(fault).where(fault.c.building == self._building.name, is_affected, self._is_writable)
        return [row._asdict() for row in self._connection.execute(query.order_by(fault.c.id))]

    def _load_previous_snapshots(self, fault_ids: list[str]) -> list[FaultSnapshot]:
        """Return the last snapshot before `first_day` of each of `fault_ids` that has one."""
        if self.initial_state is None or not fault_ids:
            return []
        other = fault_day.alias()
        last_day = select(func.max(other.c.day)).where(other.c.fault_id == fault.c.id).scalar_subquery()
        query = select(fault_day).select_from(fault).where(build_in_clause(fault.c.id, fault_ids))
        query = query.join(fault_day, (fault_day.c.fault_id == fault.c.id) & (fault_day.c.day == last_day))
        return [row._asdict() for row in self._connection.execute(query)]

    def _build_span_columns(self, span: FaultSpan) -> dict[str, Any]:
        since = to_utc_datetime(span.since)
        interval = {"since": since, "since_day": since.astimezone(ZoneInfo(self._building.timezone)).date()}
        impact = {name: nan_to_none(value) for name, value in span.finding.impact or Impact()}
        details = {
            name: nan_to_none(getattr(span.finding, name)) for name in ("evidence", "presumed", "uncertainty")
        }
        return interval | fault_records.build_diagnosis_columns(span.finding) | impact | details


def _exclude_faults(faults: list[FaultSnapshot], fault_ids: Iterable[str]) -> list[FaultSnapshot]:
    excluded = set(fault_ids)
    return [row for row in faults if row["id"] not in excluded]


def _build_fault_row(fault_id: str, snapshot: FaultSnapshot) -> FaultSnapshot:
    cleared_day = None if snapshot["is_open"] else snapshot["day"]
    state = {"state": "cleared" if cleared_day else "open", "cleared_day": cleared_day, "merged_into": None}
    return {name: value for name, value in snapshot.items() if name in fault.c} | state | {"id": fault_id}
