import importlib
import pkgutil
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, date, datetime, timedelta, timezone

import numpy as np
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

import portfolio.storage
from portfolio.core.errors import InputError
from portfolio.storage.database import schema
from portfolio.storage.database.engine import Database, insert_rows
from portfolio.storage.jobs import queue

for module in pkgutil.walk_packages(portfolio.storage.__path__, "portfolio.storage."):
    importlib.import_module(module.name)  # any of them may declare tables


def test_migrations_build_the_declared_schema(database):
    with database.read() as connection:
        context = MigrationContext.configure(connection)
        assert compare_metadata(context, schema.metadata) == []


def test_migrations_build_the_declared_checks_and_partial_indexes(postgres, postgres_url):
    def definitions(database):
        with database.read() as connection:
            found = connection.exec_driver_sql(
                "SELECT conname || pg_get_constraintdef(oid) FROM pg_constraint"
                " WHERE connamespace = 'public'::regnamespace"
                " UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'"
            )
            return {line for line in found.scalars() if "alembic" not in line}

    migrated = Database(postgres_url)
    migrated.migrate()
    with postgres.database() as url:
        declared = Database(url)
        schema.metadata.create_all(declared.engine)
        assert definitions(migrated) == definitions(declared)


def test_samples_and_instants_come_back_as_they_went_in(database):
    samples = np.array([1.5, np.nan, -273.15, np.inf], np.float32)
    start = datetime(2026, 3, 8, tzinfo=timezone(timedelta(hours=-6)))
    day = {"machine": "b/m", "day": date(2026, 3, 8)}
    series = day | {
        "start_time": start,
        "step": 60,
        "measured": samples,
        "expected": samples,
        "band": samples,
    }
    with database.write() as connection:
        job_id = queue.queue_backfill(connection)
        insert_rows(connection, schema.building, [{"name": "b", "timezone": "UTC"}])
        insert_rows(connection, schema.machine, [{"id": "b/m", "building": "b", "name": "m", "kind": "ahu"}])
        insert_rows(connection, schema.evidence, [day | {"job_id": job_id, "revision": 1, "body": "{}"}])
        insert_rows(connection, schema.series_day, [series | {"point": "copied"}])
        connection.execute(schema.series_day.insert(), series | {"point": "inserted"})
        rows = connection.execute(sa.select(schema.series_day)).all()
    assert len(rows) == 2
    for row in rows:
        np.testing.assert_array_equal(row.measured, samples, strict=True)
        assert row.start_time == datetime(2026, 3, 8, 6, tzinfo=UTC)


@pytest.mark.parametrize(
    "change",
    [
        {"state": "paused"},
        {"state": "running"},
        {"first_day": date(2026, 2, 1), "last_day": date(2026, 1, 1)},
    ],
)
def test_constraints_refuse_an_impossible_job(database, change):
    with pytest.raises(sa.exc.IntegrityError), database.write() as connection:
        queue.queue_backfill(connection)
        connection.execute(schema.job.update().values(change))


def test_foreign_keys_hold(database):
    with pytest.raises(sa.exc.IntegrityError), database.write() as connection:
        connection.execute(schema.machine.insert().values(id="b/m", building="b", name="m", kind="ahu"))


def test_a_newer_schema_is_refused(database):
    with database.write() as connection:
        connection.exec_driver_sql("UPDATE alembic_version SET version_num = '9999'")
    with pytest.raises(InputError, match="newer"):
        database.migrate()


def test_a_bad_url_is_refused_without_its_password():
    with pytest.raises(InputError) as refusal:
        Database("mysql://me:hunter2@127.0.0.1/x")
    assert "hunter2" not in str(refusal.value)


def test_several_may_open_a_new_sqlite_file_at_once(tmp_path):
    together = threading.Barrier(4)

    def journal(url):
        database = Database(url)
        together.wait()
        with database.read() as connection:
            return connection.exec_driver_sql("PRAGMA journal_mode").scalar()

    with ThreadPoolExecutor(4) as pool:
        for n in range(100):
            assert set(pool.map(journal, [f"sqlite:///{tmp_path}/{n}.db"] * 4)) == {"wal"}
