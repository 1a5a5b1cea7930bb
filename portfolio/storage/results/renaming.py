"""Renames a building or a machine in every table. Fault ids do not change, so follow-up stays attached."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from sqlalchemy import Column, ColumnElement, Connection, Table, Update, and_, bindparam, case, select, true

from portfolio.analysis.tracking.state import BuildingState
from portfolio.config.rename import Rename
from portfolio.storage.database import follow_up_schema, schema, service_schema  # noqa: F401 (declare tables)
from portfolio.storage.database.engine import build_in_clause
from portfolio.storage.database.schema import building, building_day, evidence, machine, model, model_score
from portfolio.storage.results.evidence import NO_DATA_REVISION

MODEL_ID_COLUMNS = ("model_id", "reference_id")


def has_analysed_data(connection: Connection, machine_ids: Collection[str]) -> bool:
    query = select(1).where(build_in_clause(evidence.c.machine, machine_ids))
    query = query.where(evidence.c.revision.is_distinct_from(NO_DATA_REVISION))
    return connection.scalar(query.limit(1)) is not None


def rename_rows(
    connection: Connection, rename: Rename, new_model_ids: Mapping[str, Mapping[str, str]]
) -> None:
    """Apply `rename`. `new_model_ids` maps old model ids to new ones, for each renamed machine."""
    _delete_rows(connection, "machine", machine.c.id, [rename.apply(name) for name in new_model_ids])
    if rename.is_building:
        _delete_rows(connection, "building", building.c.name, [rename.new])
        if row := connection.execute(select(building).where(building.c.name == rename.old)).first():
            connection.execute(building.insert().values(row._asdict() | {"name": rename.new}))
    for machine_id, model_ids in new_model_ids.items():
        _execute_together(connection, _build_machine_updates(machine_id, rename.apply(machine_id), model_ids))
    if rename.is_building:
        for table in _list_tables_with("building"):
            connection.execute(
                table.update().where(table.c.building == rename.old).values(building=rename.new)
            )
        connection.execute(building.delete().where(building.c.name == rename.old))
    else:
        _rename_in_tracking_state(connection, rename)

    def rename_labelled_day(entry: str) -> str:
        machine_id, _, day = entry.rpartition(" ")
        return f"{rename.apply(machine_id)} {day}"

    for table in (schema.fault, schema.fault_day):
        _rename_in_lists(connection, table.c.machines, rename.apply, table.c.building == rename.new_building)
    _rename_in_lists(connection, schema.job.c.targets, rename.apply, true())
    _rename_in_lists(connection, model.c.baseline_days, rename_labelled_day, model.c.machine.is_(None))


def _list_tables_with(column_name: str) -> list[Table]:
    return [table for table in schema.metadata.sorted_tables if column_name in table.c]


def _delete_rows(connection: Connection, column_name: str, key: Column[str], names: Collection[str]) -> None:
    """Delete what jobs have recorded under the new names: days without data, after an edit by hand."""
    for column in (*(table.c[column_name] for table in reversed(_list_tables_with(column_name))), key):
        connection.execute(column.table.delete().where(build_in_clause(column, names)))


def _build_machine_updates(old_id: str, new_id: str, model_ids: Mapping[str, str]) -> list[Update]:
    def map_model_ids(table: Table, names: Sequence[str]) -> dict[str, ColumnElement[str]]:
        columns = [table.c[name] for name in names if name in table.c and model_ids]
        return {column.name: case(dict(model_ids), value=column, else_=column) for column in columns}

    building_name, _, name = new_id.partition("/")
    updates = [
        machine.update().where(machine.c.id == old_id).values(id=new_id, building=building_name, name=name)
    ]
    for table in _list_tables_with("machine"):
        values = map_model_ids(table, ["id"] if table is model else MODEL_ID_COLUMNS)
        updates.append(table.update().where(table.c.machine == old_id).values(machine=new_id, **values))
    if model_ids:
        update = model_score.update().where(model_score.c.model_id.in_(model_ids))
        updates.append(update.values(map_model_ids(model_score, MODEL_ID_COLUMNS)))
    return updates


def _execute_together(connection: Connection, updates: Sequence[Update]) -> None:
    """Run updates that satisfy the foreign keys only once all of them are done."""
    if connection.dialect.name == "postgresql":  # it checks them at the end of a statement
        connection.execute(select(1).add_cte(*(update.cte() for update in updates)))
        return
    connection.exec_driver_sql("PRAGMA defer_foreign_keys = ON")  # until the transaction ends
    for update in updates:
        connection.execute(update)


def _rename_in_tracking_state(connection: Connection, rename: Rename) -> None:
    """The state names each machine without its building. It is large, so one day is loaded at a time."""
    old_name, new_name = rename.old.partition("/")[2], rename.new.partition("/")[2]
    in_building = building_day.c.building == rename.old_building
    for day in connection.scalars(select(building_day.c.day).where(in_building)).all():
        is_row = and_(in_building, building_day.c.day == day)
        document = connection.scalar(select(building_day.c.memory).where(is_row))
        state = BuildingState.model_validate_json(document or "{}")
        machines = {
            new_name if name == old_name else name: value
            for name, value in state.machines.items()
            if name != new_name
        }
        document = state.replace(machines=machines).model_dump_json()
        connection.execute(building_day.update().where(is_row).values(memory=document))


def _rename_in_lists(
    connection: Connection, column: Column[Any], rename: Callable[[str], str], where: ColumnElement[bool]
) -> None:
    """Apply `rename` to each item of a JSON list column."""
    keys = list(column.table.primary_key)
    changes = [
        {f"key_{index}": value for index, value in enumerate(key_values)} | {column.name: renamed}
        for items, *key_values in connection.execute(select(column, *keys).where(where))
        if items and (renamed := list(map(rename, items))) != items
    ]
    if changes:
        is_row = [key == bindparam(f"key_{index}") for index, key in enumerate(keys)]
        connection.execute(column.table.update().where(*is_row), changes)
