"""The daily status of machines: which were assessed, which were not, and why."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from datetime import date
from itertools import islice
from typing import Any

from sqlalchemy import ColumnElement, Connection, func, select, true

from portfolio.config.loader import PortfolioConfig
from portfolio.core.equipment import Equipment
from portfolio.reporting.formatter import format_date
from portfolio.storage.database.schema import STATUSES, building, building_day, machine, machine_day

NOT_ANALYSED = "not_analysed"  # the status of a configured machine that has no result for the day
UNASSESSED_STATUSES = ("not_assessed", "failed", NOT_ANALYSED)
RETIRED_IDS = select(machine.c.id).where(machine.c.retired)
StatusCounts = dict[str, int]


@dataclass(frozen=True)
class DayStatus:
    """The status of one machine on one day."""

    machine: str
    status: str
    reason: str
    running_hours: float | None = None
    assessed_hours: float | None = None


def get_adjacent_days(
    connection: Connection, day: date, buildings: Collection[str] = ()
) -> tuple[date | None, date | None]:
    """Return the nearest analysed days before and after `day`."""
    analysed_day, in_buildings = building_day.c.day, _filter_building_days(buildings)
    before = select(func.max(analysed_day)).where(analysed_day < day, in_buildings).scalar_subquery()
    after = select(func.min(analysed_day)).where(analysed_day > day, in_buildings).scalar_subquery()
    row = connection.execute(select(before, after)).one()
    return row[0], row[1]


def _filter_building_days(buildings: Collection[str]) -> ColumnElement[bool]:
    return building_day.c.building.in_(buildings) if buildings else true()


def _filter_machine_days(buildings: Collection[str]) -> ColumnElement[bool]:
    machine_ids = select(machine.c.id).where(machine.c.building.in_(buildings))
    return machine_day.c.machine.in_(machine_ids) if buildings else true()


def list_equipment(config: PortfolioConfig, buildings: Collection[str]) -> Sequence[Equipment]:
    """Return the configured machines of `buildings`, or all of them if `buildings` is empty."""
    if not buildings:
        return config.machines
    return [
        each for name in buildings if name in config.buildings for each in config.buildings[name].machines
    ]


def list_retired_equipment(connection: Connection, config: PortfolioConfig, name: str) -> list[Equipment]:
    """Return the machines of building `name` that have left portfolio.toml. Their points are not known."""
    configured_ids = {each.id for each in list_equipment(config, [name])}
    query = select(machine, building.c.timezone).join(building).where(building.c.name == name)
    return [
        Equipment(building=name, name=row.name, kind=row.kind, timezone=row.timezone, points={})
        for row in connection.execute(query.order_by(machine.c.name))
        if row.id not in configured_ids
    ]


def list_retired_buildings(connection: Connection, config: PortfolioConfig) -> list[str]:
    """Return the buildings that have results but are no longer in portfolio.toml."""
    names = connection.scalars(select(machine.c.building).where(machine.c.retired).distinct())
    return sorted(name for name in names if name not in config.buildings)


def count_statuses(
    connection: Connection, config: PortfolioConfig, day: date, buildings: Collection[str]
) -> StatusCounts:
    sums = select(*(func.coalesce(func.sum(building_day.c[status]), 0) for status in STATUSES))
    row = connection.execute(sums.where(building_day.c.day == day, _filter_building_days(buildings))).one()
    return _add_not_analysed(row, len(list_equipment(config, buildings)))


def count_statuses_by_building(
    connection: Connection, config: PortfolioConfig, day: date, names: Collection[str]
) -> dict[str, StatusCounts]:
    query = select(building_day.c.building, *(building_day.c[status] for status in STATUSES))
    rows = connection.execute(query.where(building_day.c.day == day, building_day.c.building.in_(names)))
    counts = {name: values for name, *values in rows}
    return {
        name: _add_not_analysed(counts.get(name, [0] * len(STATUSES)), len(config.buildings[name].machines))
        for name in names
    }


def _add_not_analysed(counts: Sequence[int], machine_count: int) -> StatusCounts:
    """Name `counts`, which are in the order of `STATUSES`, and add the machines that they leave out."""
    return dict(zip((*STATUSES, NOT_ANALYSED), (*counts, max(machine_count - sum(counts), 0)), strict=True))


def list_skip_reasons(
    connection: Connection, day: date, buildings: Collection[str], limit: int
) -> Sequence[Any]:
    """Return the commonest reasons why machines were not assessed or failed, with an example machine."""
    columns = machine_day.c["status", "reason"]
    query = (
        select(
            *columns, func.count().label("machine_count"), func.min(machine_day.c.machine).label("machine")
        )
        .where(machine_day.c.day == day, machine_day.c.status.in_(UNASSESSED_STATUSES))
        .where(_filter_machine_days(buildings), machine_day.c.machine.not_in(RETIRED_IDS))
        .group_by(*columns)
        .order_by(func.count().desc(), *columns)
    )
    return connection.execute(query.limit(limit)).all()


def list_day_statuses(
    connection: Connection,
    config: PortfolioConfig,
    day: date,
    status: str | None,
    buildings: Collection[str],
    rows: slice,
    search: str = "",
) -> list[DayStatus]:
    """Return `rows` of the machines with `status` (None: any) whose ids contain each word of `search`."""
    words = search.lower().split()
    query = select(machine_day.c.machine).where(machine_day.c.day == day, _filter_machine_days(buildings))
    if status in STATUSES:
        query = query.where(machine_day.c.status == status, machine_day.c.machine.not_in(RETIRED_IDS))
        query = query.where(*(machine_day.c.machine.icontains(word, autoescape=True) for word in words))
        ids = list(connection.scalars(query.order_by(machine_day.c.machine).slice(rows.start, rows.stop)))
    else:
        excluded_ids = set(connection.scalars(query)) if status else set()
        candidates = (each.id for each in list_equipment(config, buildings) if each.id not in excluded_ids)
        matches = (each for each in candidates if all(map(each.lower().__contains__, words)))
        ids = list(islice(matches, rows.start, rows.stop))
    statuses = load_day_statuses(connection, ids, day, day)
    last_days = get_last_analysed_days(connection, [each for each in ids if (each, day) not in statuses], day)
    return [
        statuses.get((each, day)) or _build_not_analysed_status(each, last_days.get(each)) for each in ids
    ]


def _build_not_analysed_status(machine_id: str, last_day: date | None) -> DayStatus:
    reason = f"last analysed on {format_date(last_day)}" if last_day else "no earlier result"
    return DayStatus(machine_id, NOT_ANALYSED, reason)


def load_day_statuses(
    connection: Connection, machine_ids: Collection[str], first_day: date, last_day: date
) -> dict[tuple[str, date], DayStatus]:
    columns = machine_day.c["day", "machine", "status", "reason", "running_hours", "assessed_hours"]
    query = select(*columns).where(
        machine_day.c.machine.in_(machine_ids), machine_day.c.day.between(first_day, last_day)
    )
    return {(name, day): DayStatus(name, *values) for day, name, *values in connection.execute(query)}


def get_last_analysed_days(
    connection: Connection, machine_ids: Collection[str], until: date = date.max
) -> dict[str, date | None]:
    last_day = select(func.max(machine_day.c.day)).where(
        machine_day.c.machine == machine.c.id, machine_day.c.day <= until
    )
    query = select(machine.c.id, last_day.scalar_subquery()).where(machine.c.id.in_(machine_ids))
    return dict(connection.execute(query).all()) if machine_ids else {}


def count_equipment_days(
    connection: Connection, config: PortfolioConfig, buildings: Collection[str]
) -> dict[str, tuple[date, date, StatusCounts]]:
    """Return, for each building, its first and last analysed day and its equipment-days by status."""
    day = building_day.c.day
    sums = (func.sum(building_day.c[status]) for status in STATUSES)
    query = select(building_day.c.building, func.min(day), func.max(day), *sums)
    query = query.where(_filter_building_days(buildings)).group_by(building_day.c.building)
    return {
        name: (first_day, last_day, dict(zip(STATUSES, counts, strict=True)))
        for name, first_day, last_day, *counts in connection.execute(query.order_by(building_day.c.building))
        if name in config.buildings
    }
