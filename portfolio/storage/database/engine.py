"""Opening the results database, and the few writes that differ between SQLite and Postgres."""

import json
import sqlite3
import time
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import lru_cache
from typing import Any

import sqlalchemy as sa
from sqlalchemy import ColumnElement, Connection, Table, event
from sqlalchemy.dialects import postgresql, sqlite

import portfolio_migrations
from portfolio.core.errors import InputError
from portfolio.storage.database.column_types import Float32Array, UtcDateTime, encode_real_array

Rows = Sequence[Mapping[str, Any]]
SQLITE_BUSY_TIMEOUT_SECONDS = 300
POSTGRES_CONNECT_TIMEOUT_SECONDS = 10

# The Postgres type as which COPY sends each column type, and the encoding that it needs first.
_COPY_ENCODINGS: dict[type, tuple[str, Callable[[Any], Any] | None]] = {
    sa.Text: ("text", None),
    sa.Date: ("date", None),
    sa.Double: ("float8", None),
    sa.Integer: ("int4", None),
    sa.BigInteger: ("int8", None),
    sa.Boolean: ("bool", None),
    sa.JSON: ("text", json.dumps),
    UtcDateTime: ("timestamptz", None),
    Float32Array: ("bytea", encode_real_array),
}


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parse_database_url(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self.engine = _create_sqlite_engine(self.url) if self.is_sqlite else _create_postgres_engine(self.url)
        weakref.finalize(self, self.engine.dispose)  # SQLite then checkpoints its WAL into the main file

    def __str__(self) -> str:
        return self.url.set(query={}).render_as_string(hide_password=True)

    def read(self) -> AbstractContextManager[Connection]:
        return self.engine.connect()

    @contextmanager
    def write(self) -> Iterator[Connection]:
        """Yield a connection in a transaction that commits at the end of the block."""
        with self.engine.connect().execution_options(writes=True) as connection, connection.begin():
            yield connection

    def migrate(self) -> None:
        """Upgrade the schema. The version is checked first, because Alembic is slow to import."""
        with self.read() as connection:
            has_version = sa.inspect(connection).has_table("alembic_version")
            query = sa.text("SELECT version_num FROM alembic_version")
            version = connection.scalar(query) if has_version else None
        known_versions = portfolio_migrations.list_revisions()
        if version is not None and version not in known_versions:
            raise InputError(f"{self} has schema version {version}, newer than this program's; upgrade it")
        if version != known_versions[-1]:
            with self.write() as connection:
                acquire_advisory_lock(connection, "migrate")
                portfolio_migrations.upgrade(connection)


def open_database(url: str) -> Database:
    """Return the database at `url`, with its schema upgraded."""
    database = get_cached_database(url)
    if database.is_sqlite:
        database.engine.dispose()  # the file may have been replaced since this process last opened it
    database.migrate()
    return database


@lru_cache(8)
def get_cached_database(url: str) -> Database:
    """Return this process's connection pool for `url`, without checking the schema."""
    return Database(url)


def build_in_clause(column: ColumnElement[str], values: Iterable[str]) -> ColumnElement[bool]:
    """Return `column IN values`, with no limit on the number of values."""
    return column.in_(sa.bindparam(None, list(values), expanding=True, literal_execute=True))


def acquire_advisory_lock(connection: Connection, name: str) -> None:
    """Lock `name` until the transaction ends. SQLite needs no lock, as it serializes all writers."""
    if connection.dialect.name == "postgresql":
        connection.execute(sa.select(sa.func.pg_advisory_xact_lock(sa.func.hashtext(f"portfolio {name}"))))


def insert_rows(connection: Connection, table: Table, rows: Rows) -> None:
    """Insert many rows that have the same keys, by binary COPY on Postgres."""
    if not rows:
        return
    if connection.dialect.name != "postgresql":
        connection.execute(table.insert(), rows)
        return
    names = list(rows[0])
    types, encoders = zip(*(_COPY_ENCODINGS[type(table.c[name].type)] for name in names), strict=True)
    columns = list(zip(names, encoders, strict=True))
    quoted = ", ".join(f'"{name}"' for name in names)
    cursor = connection.connection.cursor()
    with cursor.copy(f'COPY "{table.name}" ({quoted}) FROM STDIN (FORMAT BINARY)') as copy:
        copy.set_types(types)
        for row in rows:
            copy.write_row(
                [encode(row[key]) if encode and row[key] is not None else row[key] for key, encode in columns]
            )


def upsert_rows(
    connection: Connection, table: Table, rows: Rows, update: Sequence[str] | None = None
) -> None:
    """Insert rows; where the primary key exists, update the given columns (by default, all) instead."""
    if not rows:
        return
    insert = (postgresql if connection.dialect.name == "postgresql" else sqlite).insert(table)
    keys = [column.name for column in table.primary_key]
    changes = {
        name: insert.excluded[name] for name in (rows[0] if update is None else update) if name not in keys
    }
    if changes:
        connection.execute(insert.on_conflict_do_update(index_elements=keys, set_=changes), rows)
    else:
        connection.execute(insert.on_conflict_do_nothing(), rows)


def _parse_database_url(url: str) -> sa.URL:
    try:
        parsed = sa.make_url(url)
        if parsed.get_backend_name() in ("postgres", "postgresql"):
            return parsed.set(drivername="postgresql+psycopg")
        if parsed.get_backend_name() == "sqlite" and parsed.database:
            return parsed
    except sa.exc.ArgumentError, ValueError:
        pass
    raise InputError("PORTFOLIO_DATABASE_URL must be postgresql://USER:PASSWORD@HOST/NAME or sqlite:///FILE")


def _create_postgres_engine(url: sa.URL) -> sa.Engine:
    # No prepared statements: behind PgBouncer, each transaction may run on a different server connection.
    connect_args = {"connect_timeout": POSTGRES_CONNECT_TIMEOUT_SECONDS, "prepare_threshold": None}
    # Error messages omit parameters, because they are logged and may be megabytes of samples.
    return sa.create_engine(url, pool_pre_ping=True, hide_parameters=True, connect_args=connect_args)


def _enable_wal(driver: sqlite3.Connection) -> None:
    """Retry while busy: when two connections switch a new file at once, SQLite fails one without waiting."""
    deadline = time.monotonic() + SQLITE_BUSY_TIMEOUT_SECONDS
    while True:
        try:
            driver.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _create_sqlite_engine(url: sa.URL) -> sa.Engine:
    engine = sa.create_engine(
        url, hide_parameters=True, connect_args={"timeout": SQLITE_BUSY_TIMEOUT_SECONDS}
    )

    @event.listens_for(engine, "connect")
    def configure_connection(driver: Any, _record: Any) -> None:
        driver.isolation_level = None  # `begin_transaction` opens transactions, for schema changes too
        _enable_wal(driver)
        for pragma in ("synchronous = NORMAL", "foreign_keys = ON"):
            driver.execute(f"PRAGMA {pragma}")

    @event.listens_for(engine, "begin")
    def begin_transaction(connection: Connection) -> None:
        # A deferred transaction fails on its first write if another has written; an immediate one waits.
        writes = connection.get_execution_options().get("writes")
        connection.exec_driver_sql("BEGIN IMMEDIATE" if writes else "BEGIN")

    return engine
