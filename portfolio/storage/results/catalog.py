"""The buildings and machines that the database knows, and how far their analysis has come."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import date
from typing import Any

from sqlalchemy import Connection, Table, bindparam, func, or_, select

from portfolio.core.equipment import Building
from portfolio.storage.database.engine import acquire_advisory_lock, build_in_clause, upsert_rows
from portfolio.storage.database.schema import (
    STATUSES,
    building,
    building_day,
    evidence,
    machine,
    machine_day,
    unfolded,
)
from portfolio.storage.results.evidence import lock_buildings

CATALOG_LOCK = "catalog"


@dataclass(frozen=True)
class NightlyState:
    """How far the nightly job has come with one machine. Checksums cover the revisions of its data."""

    last_night: date | None
    analysed_checksum: int | None  # up to `last_night`; None if those days must be checked again
    training_checksum: int | None  # at the last training attempt


def register_equipment(connection: Connection, buildings: Iterable[Building], job_id: int) -> None:
    """Add the buildings and machines of portfolio.toml, and retire all other machines. Deletes nothing."""
    acquire_advisory_lock(connection, CATALOG_LOCK)
    buildings = list(buildings)
    configured = {
        m.id: {"id": m.id, "building": m.building, "name": m.name, "kind": m.kind, "retired": False}
        for b in buildings
        for m in b.machines
    }
    stored = connection.execute(select(*machine.c["id", "building", "retired"])).all()
    changed = [row for row in stored if row.retired == (row.id in configured)]
    if changed_buildings := {row.building for row in changed}:
        lock_buildings(connection, changed_buildings, shared=False)
    _upsert_changed_rows(connection, building, [{"name": b.name, "timezone": b.timezone} for b in buildings])
    _upsert_changed_rows(connection, machine, list(configured.values()))
    for row in changed:
        update = machine.update().where(machine.c.id == row.id)
        connection.execute(update.values(retired=not row.retired, caught_up_on=None))
        first_day = connection.scalar(select(func.min(evidence.c.day)).where(evidence.c.machine == row.id))
        if row.retired and first_day:  # it has returned, and stage 2 has no current state for it
            upsert_rows(
                connection, unfolded, [{"building": row.building, "job_id": job_id, "day": first_day}]
            )
    if changed_buildings:
        _recount_statuses(connection, changed_buildings)


def _upsert_changed_rows(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    # Updating an unchanged row would wait for any job that has it locked.
    if rows:
        stored = set(connection.execute(select(*(table.c[name] for name in rows[0]))))
        upsert_rows(connection, table, [row for row in rows if tuple(row.values()) not in stored])


def _recount_statuses(connection: Connection, building_names: Collection[str]) -> None:
    count = select(func.count()).join_from(machine_day, machine).where(~machine.c.retired)
    count = count.where(
        machine.c.building == building_day.c.building, machine_day.c.day == building_day.c.day
    )
    counts = {status: count.where(machine_day.c.status == status).scalar_subquery() for status in STATUSES}
    update = building_day.update().where(build_in_clause(building_day.c.building, building_names))
    connection.execute(update.values(counts))


def get_equipment_ids(connection: Connection, retired: bool | None = None) -> set[str]:
    """Return the ids of all machines, or only of those whose retired flag equals `retired`."""
    query = select(machine.c.id)
    return set(connection.scalars(query if retired is None else query.where(machine.c.retired == retired)))


def get_timezone(connection: Connection, machine_id: str) -> str | None:
    """Return the timezone of a machine's building, or None for an unknown `machine_id`."""
    return connection.scalar(select(building.c.timezone).join(machine).where(machine.c.id == machine_id))


def load_nightly_states(connection: Connection) -> dict[str, NightlyState]:
    """Return the state of each machine, by id."""
    query = select(machine.c.id, building.c.last_night, machine.c.caught_up_on, machine.c.trained_on)
    rows = connection.execute(query.join_from(machine, building))
    return {machine_id: NightlyState(*values) for machine_id, *values in rows}


def record_completed_night(
    connection: Connection, building_name: str, day: date, checksums: Mapping[str, int | None]
) -> None:
    """Record that a building is analysed up to `day`. `checksums` are by machine id, None after a failure."""
    connection.execute(building.update().where(building.c.name == building_name).values(last_night=day))
    advance_latest_day(connection, building_name, day)
    if rows := [{"machine_id": name, "caught_up_on": checksum} for name, checksum in checksums.items()]:
        connection.execute(machine.update().where(machine.c.id == bindparam("machine_id")), rows)


def advance_latest_day(connection: Connection, building_name: str, day: date) -> None:
    """Move the day on which the pages open to `day`, unless it is later already."""
    is_earlier = or_(building.c.latest_day.is_(None), building.c.latest_day < day)
    connection.execute(
        building.update().where(building.c.name == building_name, is_earlier).values(latest_day=day)
    )
