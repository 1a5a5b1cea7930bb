"""Ranked lists of faults, with the state of the work on each."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from typing import Any, Literal, get_args

from sqlalchemy import (
    ColumnElement,
    Connection,
    Double,
    FromClause,
    Label,
    Row,
    Select,
    and_,
    case,
    cast,
    exists,
    func,
    select,
    true,
    union_all,
)

from portfolio.reporting.formatter import Formatter
from portfolio.reporting.queries.coverage import RETIRED_IDS
from portfolio.reporting.queries.filters import (
    Filters,
    apply_filters,
    build_snooze_condition,
    build_sort_keys,
    has_status,
)
from portfolio.reporting.queries.search import list_distinct_values
from portfolio.storage.database.follow_up_schema import follow_up
from portfolio.storage.database.schema import building, building_day, fault, fault_day, fault_span

FaultRows = Sequence[Row[Any]]
# Only the category "faults" makes work orders and counts towards waste.
Category = Literal["faults", "opportunities", "unexplained"]
SectionName = Literal["new", "continuing", "cleared", "opportunities", "unexplained", "aside"]
FOLLOW_UP_COLUMNS = follow_up.c["status", "assignee", "snoozed_until", "repaired_on"]
WITHDRAWN_NOTICE_PERIOD = timedelta(30)  # after its last day, a withdrawn fault leaves the daily summary


def _select_mean_daily_cost(faults: FromClause) -> Label[float]:
    """Use the mean, because the last day's cost would reorder the list with every change of weather."""
    return (faults.c.total_cost / cast(func.nullif(faults.c.days_seen, 0), Double)).label("cost_a_day")


# Faults in their current state, with the same derived columns as `_select_snapshots`.
CURRENT_FAULTS = select(
    fault, (fault.c.state == "open").label("is_open"), _select_mean_daily_cost(fault)
).subquery("current_faults")


def select_category(faults: FromClause) -> ColumnElement[str]:
    return case(
        (faults.c.kind == "opportunity", "opportunities"),
        (faults.c.fault == "unexplained_change", "unexplained"),
        else_="faults",
    )


def _select_snapshots(day: date, buildings: Sequence[str]) -> FromClause:
    """Select faults as they stood after `day`. A building not analysed that day keeps its open faults."""
    previous_day = select(func.max(building_day.c.day)).where(
        building_day.c.building == building.c.name, building_day.c.day < day
    )
    unanalysed = (
        select(building.c.name, previous_day.scalar_subquery().label("day"))
        .where(building.c.name.not_in(select(building_day.c.building).where(building_day.c.day == day)))
        .where(building.c.name.in_(buildings) if buildings else true())
        .cte("unanalysed")
        .prefix_with("MATERIALIZED")
    )
    snapshots = select(fault_day.c.fault_id.label("id"), fault_day, _select_mean_daily_cost(fault_day))
    is_last_snapshot = and_(fault_day.c.building == unanalysed.c.name, fault_day.c.day == unanalysed.c.day)
    carried_over = snapshots.join(unanalysed, is_last_snapshot).where(
        fault_day.c.is_open, fault_day.c.machine.not_in(RETIRED_IDS)
    )
    return union_all(snapshots.where(fault_day.c.day == day), carried_over).subquery("snapshots")


@dataclass
class Section:
    """One list of faults. `faults` is the requested slice; the other fields cover the whole list."""

    total: int = 0
    daily_cost: float | None = None
    priced_count: int = 0
    faults: list[Row[Any]] = field(default_factory=list)

    @property
    def omitted_count(self) -> int:
        return self.total - len(self.faults)


@dataclass(frozen=True)
class FaultQueries:
    """Reads the faults that match `filters`."""

    connection: Connection
    formatter: Formatter
    filters: Filters = field(default_factory=Filters)

    def load_sections(self, day: date, limit: int, offset: int = 0) -> dict[str, Section]:
        """Return the faults after `day` by section, with the same slice of each section's ranking."""
        snapshots = _select_snapshots(day, self.filters.building)
        category = select_category(snapshots)
        section = case(
            (self._is_set_aside(snapshots), "aside"),
            (category != "faults", category),
            (snapshots.c.first_day == day, "new"),
            (snapshots.c.is_open, "continuing"),
            else_="cleared",
        )
        # Rank narrow rows, and fetch the other columns only for the rows that are returned.
        candidates = select(
            *snapshots.c["id", "day", "first_day", "cost_a_day", "hours_off_setpoint", "degree_hours"],
            *FOLLOW_UP_COLUMNS,
            section.label("section"),
            case((snapshots.c.is_open, snapshots.c.cost_a_day)).label("open_cost"),
        ).select_from(snapshots)
        is_listed = snapshots.c.is_open | (category == "faults") | (snapshots.c.first_day == day)
        matches = self._apply_filters(candidates, snapshots).where(is_listed).subquery("matches")
        window: dict[str, Any] = {"partition_by": matches.c.section}
        ranked = select(
            *matches.c["id", "day", "section"],
            *(matches.c[column.name] for column in FOLLOW_UP_COLUMNS),
            func.row_number().over(**window, order_by=build_sort_keys(self.filters, matches)).label("rank"),
            func.count().over(**window).label("total"),
            func.sum(matches.c.open_cost).over(**window).label("section_cost"),
            func.count(matches.c.open_cost).over(**window).label("priced_count"),
        ).subquery("ranked")
        detail_columns = [column for column in fault_day.c if column.name != "day"]
        query = (
            select(ranked, *detail_columns, _select_mean_daily_cost(fault_day))
            .join(fault_day, (fault_day.c.fault_id == ranked.c.id) & (fault_day.c.day == ranked.c.day))
            .where(ranked.c.rank.between(offset + 1, offset + limit) | (ranked.c.rank == 1))
            .order_by(ranked.c.rank)
        )
        sections: dict[str, Section] = {name: Section() for name in get_args(SectionName)}
        for row in self.connection.execute(query):
            if row.rank == 1:
                sections[row.section] = Section(row.total, row.section_cost, row.priced_count)
            if row.rank > offset:
                sections[row.section].faults.append(row)
        return sections

    def list_actionable(self, day: date) -> FaultRows:
        """Return the faults that are open after `day` and not set aside, in one ranking."""
        snapshots = _select_snapshots(day, self.filters.building)
        query = self._restrict_to_actionable(select(snapshots, *FOLLOW_UP_COLUMNS), snapshots)
        return self.connection.execute(query.order_by(*build_sort_keys(self.filters, snapshots))).all()

    def count_actionable_by_building(self, day: date) -> dict[str, Row[Any]]:
        """Return `fault_count` and `daily_cost` of `list_actionable`, for each building that has any."""
        snapshots = _select_snapshots(day, self.filters.building)
        totals = (func.count().label("fault_count"), func.sum(snapshots.c.cost_a_day).label("daily_cost"))
        query = self._restrict_to_actionable(select(snapshots.c.building, *totals), snapshots)
        return {row.building: row for row in self.connection.execute(query.group_by(snapshots.c.building))}

    def list_history(
        self,
        limit: int,
        offset: int = 0,
        category: Category | None = None,
        state: str | None = None,
        first_day: date | None = None,
        last_day: date | None = None,
    ) -> FaultRows:
        """Return the faults that overlap the days given, most recently detected first.

        Without a `category`, return those of the category that `filters.kind` implies.
        """
        columns = CURRENT_FAULTS.c
        query = self._select_current().where(
            select_category(CURRENT_FAULTS) == self.resolve_category(category)
        )
        if state:
            query = query.where(columns.state == state)
        if state == "open":
            query = query.where(columns.machine.not_in(RETIRED_IDS))
        if first_day:
            query = query.where((columns.last_day >= first_day) | columns.is_open)
        if last_day:
            query = query.where(columns.first_day <= last_day)
        query = query.order_by(columns.last_day.desc(), *build_sort_keys(self.filters, CURRENT_FAULTS))
        return self.connection.execute(query.limit(limit).offset(offset)).all()

    def load_cleared_before(self, day: date, limit: int) -> Section:
        """Return the faults that cleared before `day`, costliest first, except gaps in the data."""
        columns = CURRENT_FAULTS.c
        query = self._select_current().where(
            columns.cleared_day < day,
            columns.fault != "no_data",
            select_category(CURRENT_FAULTS) == "faults",
            ~has_status("false_alarm"),
        )
        return self._load_section(query, limit, func.coalesce(columns.total_cost, 0).desc())

    def load_withdrawn(self, day: date, limit: int) -> Section:
        """Return recent faults that a re-analysis withdrew while work on them was under way."""
        if not self.connection.scalar(select(exists().where(fault.c.state == "withdrawn"))):
            return Section()  # the usual case, which then costs no search
        columns = CURRENT_FAULTS.c
        is_in_progress = has_status("acknowledged") | (has_status("open") & follow_up.c.assignee.is_not(None))
        is_recent = columns.last_day >= max(day, date.min + WITHDRAWN_NOTICE_PERIOD) - WITHDRAWN_NOTICE_PERIOD
        query = self._select_current().where(
            columns.state == "withdrawn", columns.first_day <= day, is_recent, is_in_progress
        )
        return self._load_section(query, limit, columns.last_day.desc())

    def load_categories(self, limit: int, machine_id: str | None = None) -> dict[str, Section]:
        """Return `limit` faults of each category: open ones by rank, then the others, latest first.

        With `machine_id`, return only the faults that affect that machine.
        """
        columns, query = CURRENT_FAULTS.c, self._select_current()
        if machine_id:
            affecting = select(fault_span.c.fault_id).where(fault_span.c.machine == machine_id)
            own = select(fault.c.id).where(fault.c.machine == machine_id)
            query = query.where(columns.id.in_(self.connection.scalars(affecting.union(own)).all()))
        listed = query.add_columns(select_category(CURRENT_FAULTS).label("category")).subquery("listed")
        end_day = func.coalesce(
            listed.c.cleared_day, case((listed.c.is_open, date.max), else_=listed.c.last_day)
        )
        sort_keys = [end_day.desc(), *build_sort_keys(self.filters, listed)]
        ranked = select(
            listed,
            func.row_number().over(partition_by=listed.c.category, order_by=sort_keys).label("rank"),
            func.count().over(partition_by=listed.c.category).label("total"),
        ).subquery("ranked")
        sections = {name: Section() for name in get_args(Category)}
        for row in self.connection.execute(
            select(ranked).where(ranked.c.rank <= limit).order_by(ranked.c.rank)
        ):
            sections[row.category].total = row.total
            sections[row.category].faults.append(row)
        return sections

    def _load_section(self, query: Select, limit: int, first_sort_key: ColumnElement[Any]) -> Section:
        query = query.add_columns(func.count().over().label("total")).limit(limit)
        query = query.order_by(first_sort_key, *build_sort_keys(self.filters, CURRENT_FAULTS))
        rows = list(self.connection.execute(query))
        return Section(rows[0].total if rows else 0, faults=rows)

    def _select_current(self) -> Select:
        """Select faults in their current state. A withdrawn fault is listed only if a user worked on it."""
        query = self._apply_filters(select(CURRENT_FAULTS, *FOLLOW_UP_COLUMNS), CURRENT_FAULTS)
        has_own_work = follow_up.c.fault_id.is_not(None) & CURRENT_FAULTS.c.merged_into.is_(None)
        return query.where((CURRENT_FAULTS.c.state != "withdrawn") | has_own_work)

    def _restrict_to_actionable(self, query: Select, snapshots: FromClause) -> Select:
        is_in_category = select_category(snapshots) == self.resolve_category(None)
        query = self._apply_filters(query, snapshots)
        return query.where(snapshots.c.is_open, is_in_category, ~self._is_set_aside(snapshots))

    def resolve_category(self, category: Category | None) -> Category:
        return category or ("opportunities" if self.filters.kind == "opportunity" else "faults")

    def _is_set_aside(self, snapshots: FromClause) -> ColumnElement[bool]:
        is_snoozed = snapshots.c.is_open & build_snooze_condition(self.connection, snapshots)
        return has_status("false_alarm") | is_snoozed | snapshots.c.machine.in_(RETIRED_IDS)

    def _apply_filters(self, query: Select, faults: FromClause) -> Select:
        return apply_filters(self.connection, self.filters, query, faults)


def list_assignees(connection: Connection) -> Sequence[str]:
    return list_distinct_values(connection, follow_up.c.assignee)


def get_fault(connection: Connection, fault_id: str) -> Row[Any] | None:
    query = select(CURRENT_FAULTS, *FOLLOW_UP_COLUMNS).where(CURRENT_FAULTS.c.id == fault_id)
    return connection.execute(query.outerjoin(follow_up, follow_up.c.fault_id == CURRENT_FAULTS.c.id)).first()


def list_fault_spans(connection: Connection, fault_id: str) -> FaultRows:
    """Return the intervals in which a fault was detected, oldest first."""
    query = select(fault_span).where(fault_span.c.fault_id == fault_id)
    return connection.execute(query.order_by(fault_span.c.start_time, fault_span.c.machine)).all()


def list_machine_spans(connection: Connection, machine_id: str, first_day: date, last_day: date) -> FaultRows:
    query = select(fault_span).where(
        fault_span.c.machine == machine_id, fault_span.c.day.between(first_day, last_day)
    )
    return connection.execute(query.order_by(fault_span.c.start_time)).all()
