"""Backup and restore. A backup is a SQLite workspace, so restoring and moving a workspace are one copy."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from datetime import date
from pathlib import Path

from sqlalchemy import Connection, exists, func, select

from portfolio.config.tables import CONFIG_FILE_NAME
from portfolio.core.errors import InputError
from portfolio.core.text import format_name_list
from portfolio.storage.database import follow_up_schema, schema, service_schema
from portfolio.storage.database.engine import Database, insert_rows
from portfolio.storage.results.evidence import NO_DATA_REVISION
from portfolio.storage.store import Store, StoreUnavailableError
from portfolio.storage.telemetry.cube import get_cube_path
from portfolio.storage.workspace import SQLITE_FILE_NAME, Workspace, build_sqlite_url

# All schema modules declare their tables on one metadata. Transient service state is not backed up.
_TRANSIENT_TABLES = (schema.service, service_schema.archived_file)
TABLES = [table for table in follow_up_schema.metadata.sorted_tables if table not in _TRANSIENT_TABLES]
MAX_STORE_COPY_ATTEMPTS = 5
ROWS_PER_BATCH = 500


def create_backup(workspace: Workspace, backup_directory: Path) -> None:
    """Copy portfolio.toml, the database and the store to a new directory. The service may be running.

    Raises OSError if the store lacks cubes or models that the database refers to.
    """
    if backup_directory.exists() and (backup_directory.is_file() or any(backup_directory.iterdir())):
        raise InputError(f"{backup_directory} is not empty; name a new directory")
    workspace.store.check_reachable()
    if workspace.config.machines and not workspace.store.exists("cubes"):
        raise StoreUnavailableError(
            f"the store at {workspace.store_url} has no cubes, so no backup was made; "
            "mount it, or correct PORTFOLIO_STORE_URL"
        )
    backup_directory.mkdir(parents=True, exist_ok=True)
    backup_directory.chmod(0o700)  # it will hold password hashes
    backup_store = Store(backup_directory.resolve() / "store")
    with _open_backup_database(backup_directory) as backup_database:
        # The database is copied first, so that every cube and model it refers to is already in the store.
        _copy_rows(workspace.database, backup_database)
        _copy_consistent_store(workspace, backup_store)
        missing = _find_missing_files(workspace, backup_database, backup_store)
    # `restore_backup` requires this file, so it marks the backup as finished.
    shutil.copyfile(workspace.directory / CONFIG_FILE_NAME, backup_directory / CONFIG_FILE_NAME)
    if missing:
        raise FileNotFoundError(
            f"the store at {workspace.store_url} lacks {format_name_list(missing, 5)}; "
            f"{backup_directory} holds everything else"
        )


def _copy_consistent_store(workspace: Workspace, backup_store: Store) -> None:
    for _ in range(MAX_STORE_COPY_ATTEMPTS):
        revisions = _read_revisions(workspace)
        _copy_files(workspace.store, backup_store)
        if revisions == _read_revisions(workspace):
            return
    raise InputError("ingests kept changing the store, so the backup is incomplete; try again later")


def _read_revisions(workspace: Workspace) -> dict[str, dict[date, int]]:
    revisions = {}
    for machine in workspace.config.machines:
        with suppress(InputError):  # a damaged cube is copied as it is, and must not block the others
            revisions[machine.id] = workspace.cubes.get_revisions(machine)
    return revisions


def _find_missing_files(workspace: Workspace, database: Database, store: Store) -> list[str]:
    """Describe each cube of an analysed machine, and each model in use, that `store` lacks."""
    evidence, model = schema.evidence.c, schema.model.c
    has_data = exists().where(
        evidence.machine == schema.machine.c.id, evidence.revision.is_distinct_from(NO_DATA_REVISION)
    )
    with database.read() as connection:
        analysed_ids = set(connection.scalars(select(schema.machine.c.id).where(has_data)))
        is_needed = model.in_use | model.id.in_(select(schema.model_period.c.model_id))
        model_ids = connection.scalars(select(model.id).where(is_needed)).all()
    expected = {
        f"{get_cube_path(machine)}/zarr.json": f"the cube of {machine.id}"
        for machine in workspace.config.machines
        if machine.id in analysed_ids
    }
    expected |= {f"models/{model_id}.safetensors": f"the model file {model_id}" for model_id in model_ids}
    return [description for name, description in expected.items() if not store.exists(name)]


def restore_backup(workspace: Workspace, backup_directory: Path) -> None:
    """Fill an empty database and store from a backup, or from any SQLite workspace."""
    for name in (CONFIG_FILE_NAME, SQLITE_FILE_NAME):
        if not (backup_directory / name).is_file():
            raise InputError(
                f"{backup_directory} has no {name}, so it is not a complete backup or a SQLite workspace"
            )
    source, target = Store(backup_directory.resolve() / "store"), workspace.store
    if not (workspace.directory / CONFIG_FILE_NAME).exists():
        workspace.directory.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(backup_directory / CONFIG_FILE_NAME, workspace.directory / CONFIG_FILE_NAME)
    with workspace.database.read() as connection:
        if any(connection.execute(select(1).select_from(table).limit(1)).first() for table in TABLES):
            raise InputError(f"{workspace.database} is not empty; restore into a new database")
    # A source workspace without a store directory keeps its cubes elsewhere, and they stay there.
    if source.url != target.url and (names := set(_list_data_files(source))):
        target.check_reachable()
        for name in _list_data_files(target):
            if name not in names or source.read_bytes(name) != target.read_bytes(name):
                raise InputError("the store already holds other data; restore into an empty one")
        _copy_files(source, target)
    with _open_backup_database(backup_directory) as backup_database:
        _copy_rows(backup_database, workspace.database)


def _list_data_files(store: Store) -> list[str]:
    return [*store.list_files("cubes"), *store.list_files("models")]


def _copy_files(source: Store, target: Store) -> None:
    for name in _list_data_files(source):
        target.write_bytes(name, source.read_bytes(name))


@contextmanager
def _open_backup_database(backup_directory: Path) -> Iterator[Database]:
    database = Database(build_sqlite_url(backup_directory))
    try:
        database.migrate()
        yield database
    finally:
        database.engine.dispose()


def _copy_rows(source: Database, target: Database) -> None:
    with source.read() as source_connection, target.write() as target_connection:
        if not source.is_sqlite:  # one snapshot for all tables, which SQLite's transactions give by default
            source_connection.execution_options(isolation_level="REPEATABLE READ")
        for table in TABLES:
            result = source_connection.execute(select(table).execution_options(yield_per=ROWS_PER_BATCH))
            for rows in result.mappings().partitions():
                insert_rows(target_connection, table, [dict(row) for row in rows])
        if not target.is_sqlite:
            _advance_sequences(target_connection)


def _advance_sequences(connection: Connection) -> None:
    for table in TABLES:
        if (serial := table.autoincrement_column) is not None:
            sequence = func.pg_get_serial_sequence(table.name, serial.name)
            connection.execute(select(func.setval(sequence, func.coalesce(func.max(serial), 0) + 1, False)))
