"""Users' work on faults (assignments, notes, snoozes, repairs, false alarms), and the labels it yields."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import date, timedelta
from typing import Annotated, Any, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from sqlalchemy import Connection, Row, Select, exists, literal, select

from portfolio.core.errors import InputError
from portfolio.core.labels import NO_FAULT, Label
from portfolio.storage.database.column_types import get_utc_now
from portfolio.storage.database.engine import acquire_advisory_lock, build_in_clause, upsert_rows
from portfolio.storage.database.follow_up_schema import (
    follow_up,
    follow_up_event,
    machine_setting,
    repair,
    verdict_day,
)
from portfolio.storage.database.schema import building, fault, fault_span

MAX_NAME_LENGTH = 100
MAX_NOTE_LENGTH = 4000
# An identical request within this interval is a double click or a client's retry.
DUPLICATE_WINDOW = timedelta(minutes=1)
LABELLED_KINDS = ("sensor", "mechanical")  # the kinds of fault whose feedback trains models

Action = Literal["acknowledge", "assign", "note", "snooze", "repaired", "false_alarm", "reopen"]
UndoableAction = Literal["false_alarm", "snooze", "repaired", "acknowledge"]
_ACTIONS_BY_FIELD = {
    "assignee": ("assign",),
    "day": ("snooze", "repaired", "reopen"),
    "joins_baseline": ("false_alarm",),
    "undo": ("reopen",),
}


def _reject_nul(text: str) -> str:
    if "\0" in text:  # Postgres cannot store it
        raise ValueError("text must not contain a NUL character")
    return text


StorableText = Annotated[str, AfterValidator(_reject_nul)]


class Step(BaseModel):
    """One action that a user takes on a fault."""

    model_config = ConfigDict(str_strip_whitespace=True, extra="forbid")

    action: Action
    assignee: StorableText = Field(
        "", max_length=MAX_NAME_LENGTH, description="For `assign`; empty removes the assignee."
    )
    day: date | None = Field(
        None,
        description="When a snooze ends; or the day of the repair to record (default: today) "
        "or to undo (default: the latest).",
    )
    note: StorableText = Field("", max_length=MAX_NOTE_LENGTH, description="Allowed with any action.")
    joins_baseline: bool = Field(False, description="For `false_alarm`: train on its days as healthy days.")
    undo: UndoableAction | None = Field(
        None, description="For `reopen`: the action to undo. Default: the first of these that is in effect."
    )

    @model_validator(mode="after")
    def _reject_unused_fields(self) -> Self:
        for name, actions in _ACTIONS_BY_FIELD.items():
            if getattr(self, name) and self.action not in actions:
                raise ValueError(f"`{name}` applies only to the action {' or '.join(map(repr, actions))}")
        return self


@dataclass(frozen=True)
class WorkState:
    """The work on one fault. The fields are independent, so undoing one action leaves the others."""

    assignee: str | None = None
    is_acknowledged: bool = False
    is_false_alarm: bool = False
    snoozed_until: date | None = None
    repair_days: tuple[date, ...] = ()  # ascending

    @property
    def status(self) -> str:
        if self.is_false_alarm:
            return "false_alarm"
        return "repaired" if self.repair_days else "acknowledged" if self.is_acknowledged else "open"

    @property
    def last_labelled_day(self) -> date:
        """A false alarm labels all of the fault's days, and a repair those up to its own day."""
        return date.max if self.is_false_alarm else max(self.repair_days, default=date.min)

    def list_undoable_actions(self, today: date) -> list[UndoableAction]:
        """Return the actions in effect on the building's date `today`, in order of precedence."""
        in_effect: dict[UndoableAction, object] = {
            "false_alarm": self.is_false_alarm,
            "snooze": self.snoozed_until and self.snoozed_until > today,
            "repaired": self.repair_days,
            "acknowledge": self.is_acknowledged,
        }
        return [action for action, value in in_effect.items() if value]


def get_local_date(timezone: str) -> date:
    return get_utc_now().astimezone(ZoneInfo(timezone)).date()


def load_work_state(connection: Connection, fault_id: str) -> WorkState:
    row = connection.execute(select(follow_up).filter_by(fault_id=fault_id)).first()
    if row is None:
        return WorkState()
    repair_days = connection.scalars(select(repair.c.repaired_on).filter_by(fault_id=fault_id))
    is_false_alarm = row.status == "false_alarm"
    return WorkState(
        row.assignee, row.acknowledged, is_false_alarm, row.snoozed_until, tuple(sorted(repair_days))
    )


def _save_work_state(connection: Connection, fault_id: str, state: WorkState) -> None:
    row = {
        "fault_id": fault_id,
        "status": state.status,
        "assignee": state.assignee,
        "acknowledged": state.is_acknowledged,
        "snoozed_until": state.snoozed_until,
        "repaired_on": state.repair_days[-1] if state.status == "repaired" else None,
    }
    upsert_rows(connection, follow_up, [row])
    connection.execute(repair.delete().filter_by(fault_id=fault_id))
    upsert_rows(connection, repair, [{"fault_id": fault_id, "repaired_on": day} for day in state.repair_days])


def record_step(connection: Connection, fault_id: str, step: Step, actor: str) -> None:
    """Apply `step` to a fault and log it under `actor`. An immediate repeat of the last step is ignored."""
    acquire_advisory_lock(connection, f"follow-up {fault_id}")
    query = select(fault, building.c.timezone).join(building).where(fault.c.id == fault_id)
    if (fault_row := connection.execute(query).first()) is None:
        raise InputError(f"there is no fault {fault_id!r}")
    previous_state = load_work_state(connection, fault_id)
    state, detail = apply_step(previous_state, step, fault_row.first_day, get_local_date(fault_row.timezone))
    event = {"actor": actor, "action": step.action, "detail": detail, "note": step.note}
    if state == previous_state and _is_latest_event(connection, fault_id, event):
        return
    _save_work_state(connection, fault_id, state)
    if step.action == "false_alarm" or state.last_labelled_day != previous_state.last_labelled_day:
        _store_feedback_days(connection, fault_row, state, step.joins_baseline)
    connection.execute(follow_up_event.insert().values(fault_id=fault_id, at=get_utc_now(), **event))


def apply_step(state: WorkState, step: Step, first_day: date, today: date) -> tuple[WorkState, str]:
    """Return the state after `step`, and the `detail` of its log entry.

    `first_day` is the fault's first day, and `today` is the date in its building.
    """
    match step.action:
        case "note":
            if not step.note:
                raise InputError("the note is empty")
            return state, ""
        case "assign":
            return replace(state, assignee=step.assignee or None), step.assignee
        case "acknowledge":
            return replace(state, is_acknowledged=True), ""
        case "snooze":
            if step.day is None or step.day <= today:
                raise InputError(f"a snooze needs a `day` after today, {today}")
            return replace(state, snoozed_until=step.day), str(step.day)
        case "repaired":
            day = step.day or today
            if not first_day <= day <= today:
                raise InputError(
                    f"a repair's `day` must be from the fault's first day, {first_day}, to today, {today}"
                )
            repair_days = tuple(sorted({*state.repair_days, day}))
            return replace(state, repair_days=repair_days, is_false_alarm=False, snoozed_until=None), str(day)
        case "false_alarm":
            return replace(state, is_false_alarm=True), "baseline" if step.joins_baseline else ""
        case "reopen":
            undoable_actions: list[str] = [*state.list_undoable_actions(today)]
            action = step.undo or (undoable_actions[0] if undoable_actions else "")
            undone_day = step.day or max(state.repair_days, default=None)
            remaining_days = tuple(day for day in state.repair_days if day != undone_day)
            undone_states = {
                "false_alarm": replace(state, is_false_alarm=False),
                "snooze": replace(state, snoozed_until=None),
                "repaired": replace(state, repair_days=remaining_days),
                "acknowledge": replace(state, is_acknowledged=False),
            }
            return undone_states.get(action, state), action


def _is_latest_event(connection: Connection, fault_id: str, event: dict[str, str]) -> bool:
    query = select(follow_up_event).filter_by(fault_id=fault_id).order_by(follow_up_event.c.id.desc())
    latest = connection.execute(query.limit(1)).first()
    return (
        latest is not None
        and get_utc_now() - latest.at < DUPLICATE_WINDOW
        and event.items() <= latest._asdict().items()
    )


def _store_feedback_days(
    connection: Connection, fault_row: Row[Any], state: WorkState, joins_baseline: bool
) -> None:
    """Replace a fault's labelled days with its detected days up to `state.last_labelled_day`."""
    span, stored = fault_span.c, verdict_day.c
    detected_days = select(span.machine, span.day).where(span.fault_id == fault_row.id, ~span.presumed)
    # A withdrawn fault may have no spans left, only the days that earlier feedback stored.
    stored_days = select(stored.machine, stored.day).where(stored.fault_id == fault_row.id)
    days = connection.execute(detected_days.union(stored_days)).all()
    connection.execute(verdict_day.delete().where(stored.fault_id == fault_row.id))
    columns = {name: getattr(fault_row, name) for name in ("kind", "component", "fault")}
    columns |= {"fault_id": fault_row.id, "is_real": not state.is_false_alarm}
    columns["joins_baseline"] = joins_baseline
    rows = [
        columns | {"machine": machine, "day": day} for machine, day in days if day <= state.last_labelled_day
    ]
    upsert_rows(connection, verdict_day, rows)


def list_events(connection: Connection, fault_id: str) -> list[Row[Any]]:
    """Return the log of a fault and of the faults merged into it, newest first."""
    return load_events_by_fault(connection, [fault_id])[fault_id]


def load_events_by_fault(connection: Connection, fault_ids: Collection[str]) -> dict[str, list[Row[Any]]]:
    """Return `list_events` for each of `fault_ids`."""
    events: dict[str, list[Row[Any]]] = {fault_id: [] for fault_id in fault_ids}
    owners = {fault_id: {fault_id} for fault_id in fault_ids}  # the logs in which each fault's events appear
    parent_ids = set(fault_ids)
    while parent_ids:
        merged = select(fault.c.id, fault.c.merged_into)
        merges = connection.execute(merged.where(build_in_clause(fault.c.merged_into, parent_ids))).all()
        parent_ids = set()
        for child_id, parent_id in merges:
            if not owners[parent_id] <= owners.setdefault(child_id, set()):
                owners[child_id] |= owners[parent_id]
                parent_ids.add(child_id)
    query = select(follow_up_event).where(build_in_clause(follow_up_event.c.fault_id, owners))
    for event in connection.execute(query.order_by(follow_up_event.c.id.desc())):
        for owner_id in owners[event.fault_id]:
            events[owner_id].append(event)
    return events


def merge_follow_up(connection: Connection, withdrawn_id: str, into_id: str) -> None:
    """Copy the work on fault `withdrawn_id` to fault `into_id`, whose own values take precedence."""
    source, target = load_work_state(connection, withdrawn_id), load_work_state(connection, into_id)
    merged = WorkState(
        assignee=target.assignee or source.assignee,
        is_acknowledged=target.is_acknowledged or source.is_acknowledged,
        is_false_alarm=(source if target.status == "open" else target).is_false_alarm,
        snoozed_until=target.snoozed_until or source.snoozed_until,
        repair_days=tuple(sorted({*target.repair_days, *source.repair_days})),
    )
    if connection.scalar(select(exists().where(follow_up.c.fault_id == withdrawn_id))):
        _save_work_state(connection, into_id, merged)


def set_sensitivity(connection: Connection, machine_id: str, value: float | None, actor: str) -> None:
    """Override a machine's sensitivity. A `value` of None restores the one in portfolio.toml."""
    if value is None:
        connection.execute(machine_setting.delete().where(machine_setting.c.machine == machine_id))
    else:
        row = {"machine": machine_id, "sensitivity": value, "set_by": actor, "set_at": get_utc_now()}
        upsert_rows(connection, machine_setting, [row])


def load_sensitivities(connection: Connection) -> dict[str, float]:
    return {row.machine: row.sensitivity for row in connection.execute(select(machine_setting))}


def _select_false_alarm_days() -> Select[Any, Any]:
    """Select (machine, day) where every sensor or mechanical fault was marked as a false alarm."""
    other = verdict_day.alias()
    is_false_alarm = exists().where(other.c.fault_id == fault_span.c.fault_id, ~other.c.is_real)
    has_other_fault = exists().where(
        fault_span.c.machine == verdict_day.c.machine,
        fault_span.c.day == verdict_day.c.day,
        fault_span.c.kind.in_(LABELLED_KINDS),
        ~is_false_alarm,
    )
    return select(verdict_day.c.machine, verdict_day.c.day).where(~verdict_day.c.is_real, ~has_other_fault)


def load_confirmed_healthy_days(connection: Connection) -> dict[str, set[date]]:
    """Return, by machine id, the days of false alarms that users added to the baseline."""
    days = defaultdict(set)
    for machine_id, day in connection.execute(_select_false_alarm_days().where(verdict_day.c.joins_baseline)):
        days[machine_id].add(day)
    return dict(days)


def load_feedback_labels(connection: Connection) -> list[Label]:
    """Return the days of repaired faults as faulty labels, and those of false alarms as healthy labels."""
    feedback = verdict_day.c
    is_labelled_kind = feedback.kind.in_(LABELLED_KINDS)
    faulty = select(feedback.machine, feedback.day, feedback.component, feedback.fault)
    healthy = _select_false_alarm_days().add_columns(
        literal(None, feedback.component.type), literal(NO_FAULT)
    )
    labels = faulty.where(is_labelled_kind, feedback.is_real).union(healthy.where(is_labelled_kind))
    return [Label(*row) for row in connection.execute(labels.order_by("machine", "day"))]
