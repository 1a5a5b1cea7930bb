"""The filters and sort orders of fault lists."""

from datetime import date
from typing import Any, Literal

from pydantic import BaseModel, Field
from sqlalchemy import ColumnElement, Connection, FromClause, Select, case, false, func, select

from portfolio.core.findings import Kind
from portfolio.reporting.queries.search import build_search_conditions, list_distinct_values
from portfolio.storage.database.follow_up_schema import follow_up
from portfolio.storage.database.schema import building
from portfolio.storage.results.follow_up import MAX_NAME_LENGTH, StorableText, get_local_date

WorkFilter = Literal["untouched", "acknowledged", "assigned", "snoozed", "repaired", "false_alarm"]
_SORT_COLUMNS = {"cost": "cost_a_day", "comfort": "hours_off_setpoint", "newest": "first_day"}
_TIE_BREAK_COLUMNS = ("cost_a_day", "degree_hours", "hours_off_setpoint", "first_day")


class Filters(BaseModel):
    """Which faults to list, and in what order."""

    q: StorableText = Field(
        "", max_length=200, description="Words of the title, machine, assignee, sentence or notes; or an id."
    )
    building: list[StorableText] = []
    kind: Kind | None = None
    work: WorkFilter | None = None
    assignee: StorableText = Field("", max_length=MAX_NAME_LENGTH, description="The exact name.")
    sort: Literal["cost", "comfort", "newest"] = "cost"

    @property
    def is_active(self) -> bool:
        return bool(self.q or self.building or self.kind or self.work or self.assignee)


def build_snooze_condition(connection: Connection, faults: FromClause) -> ColumnElement[bool]:
    """Return whether a row of `faults` is snoozed, by today's date in its own building."""
    timezones = list_distinct_values(connection, building.c.timezone)
    if not timezones:
        return false()
    own_building = building.alias()
    local_date = case({name: get_local_date(name) for name in timezones}, value=own_building.c.timezone)
    today = select(local_date).where(own_building.c.name == faults.c.building).correlate(faults)
    return follow_up.c.snoozed_until.is_not(None) & (follow_up.c.snoozed_until > today.scalar_subquery())


def has_status(status: str) -> ColumnElement[bool]:
    return func.coalesce(follow_up.c.status, "open") == status


def apply_filters(connection: Connection, filters: Filters, query: Select, faults: FromClause) -> Select:
    """Outer-join `query`, which selects from `faults`, to `follow_up`, and restrict it to `filters`."""
    query = query.outerjoin(follow_up, follow_up.c.fault_id == faults.c.id)
    if filters.building:
        query = query.where(faults.c.building.in_(filters.building))
    if filters.kind:
        query = query.where(faults.c.kind == filters.kind)
    if filters.assignee:
        query = query.where(follow_up.c.assignee == filters.assignee)
    match filters.work:
        case "untouched":
            query = query.where(has_status("open"), follow_up.c.assignee.is_(None))
        case "assigned":
            query = query.where(follow_up.c.assignee.is_not(None))
        case "snoozed":
            query = query.where(build_snooze_condition(connection, faults))
        case str(status):
            query = query.where(has_status(status))
    return query.where(*build_search_conditions(connection, filters.q, faults))


def build_sort_keys(filters: Filters, faults: FromClause) -> list[ColumnElement[Any]]:
    """Return the ORDER BY keys of `filters.sort`. Null sorts last, and the id makes the order total."""
    names = dict.fromkeys((_SORT_COLUMNS[filters.sort], *_TIE_BREAK_COLUMNS))
    keys = (func.coalesce(faults.c[name], date.min if name == "first_day" else 0).desc() for name in names)
    return [*keys, faults.c.id]
